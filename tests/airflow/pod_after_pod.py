"""Runs tasks in Airflow's Python as their pods would, one pod after another. Airflow is loaded only once.

The argument is a DAG file. Standard input has each task's variables and the longest pause to sit out.
"""

import json
import os
import sys
import time
from pathlib import Path

from dagwright.runner.airflow import task as runner
from dagwright.runner.airflow.xcoms import pushed_in
from dagwright.runner.masking import Secrets
from dagwright.runner.protocol import Leaves

DATE = "2025-01-05T00:00:00Z"
FACTS = {"name": "test", "pipeline": "waits", "airflowId": None, "trigger": "Schedule", "phase": "Running", "try": 1}
FACTS |= {"logicalDate": DATE, "dataInterval": {"start": DATE, "end": "2025-01-06T00:00:00Z"}, "startedAt": DATE}
FACTS |= {"willRetry": False, "checks": 0, "items": None, "pastRuns": [], "unlisted": {}, "hasUpstream": False}


def pod(dag, name, left):
    Secrets([], []).learn_from("learnt")
    try:
        with runner._instance(dag, name, {"url": "", "params": {}}, FACTS | {"resume": left}, {}, -1) as ti:
            followed = runner._work(ti, calls_back=False, keeps_xcoms=False).followed
        return {"end": "Succeeded", "xcoms": ti.pushed, "followed": sorted(followed)}
    except Leaves as leaves:
        told = {"message": str(leaves.error), "pause": getattr(leaves.error, "retry_after", None)}
        return told | {"end": type(leaves.error).__name__, "left": leaves.output, "xcoms": pushed_in(leaves.output)}


def pods_of(dag, name, longest):
    pods = []
    while True:
        if os.fork() == 0:
            Path("pod").write_text(json.dumps(pod(dag, name, pods[-1]["left"] if pods else None)))
            sys.exit()
        os.wait()
        pods.append(json.loads(Path("pod").read_text()))
        Path("pod").unlink()
        if pods[-1]["end"] != "Deferred" or pods[-1]["pause"] > longest:
            return pods
        time.sleep(pods[-1]["pause"])


def main(file):
    wanted = json.load(sys.stdin)
    runner.set_up([os.path.dirname(file)], [])
    dag = runner.dag_in(runner.load_file(file), file, Path(file).stem, None)
    runner.fields_of(dag, dag.task_ids[0], {"url": "", "params": {}}, FACTS)
    runner.collect_seldom()
    children = []
    for name, (variables, longest) in wanted.items():
        if child := os.fork():
            children.append(child)
            continue
        os.mkdir(name)
        os.chdir(name)
        os.environ.update(variables)
        Path("pods").write_text(json.dumps(pods_of(dag, name, longest)))
        os._exit(0)
    for child in children:
        os.waitpid(child, 0)


if __name__ == "__main__":
    main(sys.argv[1])
