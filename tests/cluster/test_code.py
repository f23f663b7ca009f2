"""Code from a real Git server and environments from a package index, on real pods."""

import json

import pytest

from tests.support import bash, container, manifest, messages, output, python, secret
from tests.support.stack import controller

pytestmark = pytest.mark.stack

TOKEN = "Zq8vN3kLw7Rt"
JOBS = """
import importlib.util, os, subprocess, sys

def look():
    import pydantic, shop
    child = subprocess.check_output([sys.executable, "-c", "import pydantic; print(pydantic.VERSION)"], text=True)
    return {
        "shop": shop.VERSION,
        "pydantic": [pydantic.VERSION, child.strip()],
        "sees the image's": importlib.util.find_spec("aiohttp") is not None,
        "compiled": os.path.exists(pydantic.__cached__),
        "commit": os.environ["DAGWRIGHT_COMMIT"],
        "hooked": os.environ.get("HOOKED"),
    }
"""
TOOL = {"tool.py": "def main(): print('from the tool')", "tool.pth": "import os; os.environ['HOOKED'] = 'yes'\n"}


def pods_of(ns, run):
    pods = ns.list("pods", labelSelector=f"dagwright.dev/run={run}")
    return sorted(pod["metadata"]["annotations"]["dagwright.dev/task"].partition("-")[0] for pod in pods)


def again(ns, name):
    ns.create(manifest("PipelineRun", name, pipeline="test"))


def test_a_project_runs_from_git_with_its_lock_installed_once(ns, git_server, repository, package_index, busybox):
    # The image has a pydantic of its own.
    package_index.add("pydantic", "0.1")
    package_index.add("tool", "1", TOOL, scripts={"tool": "tool:main"})
    files = {"jobs.py": JOBS, "src/shop/__init__.py": "VERSION = 1", "note": "from Git"}
    files |= {"requirements.txt": "-r more/base.txt\ntool==1", "more/base.txt": "pydantic==0.1"}
    first = repository.push({f"sales/{name}": text for name, text in files.items()})
    git_server.login = "robot", TOKEN
    ns.create(secret("git", username="robot", token=TOKEN))
    ns.create(secret("db", password="Hj5mX9pQ2c"))
    ns.create(secret("all", OTHER="Bn4cV8zK1d", **package_index.variables))
    everything = {"spec": {"containers": [{"name": "main", "envFrom": [{"secretRef": {"name": "all"}}]}]}}
    ns.start(
        python("look", "jobs:look"),
        bash("script", "(tool; cat note; python -c 'import shop') >$DAGWRIGHT_OUTPUT", trustOutput=True),
        container("plain", "sh", "-c", "cd $DAGWRIGHT_FILES; cat note more/* >$DAGWRIGHT_OUTPUT", image=busybox),
        code={"git": {"url": repository.url, "ref": "main", "path": "sales", "connection": "git"}},
        files={"note": "from the Pipeline "},
        defaults={"connections": ["db"], "podTemplate": everything, "trustOutput": True},
    )
    again(ns, "beside")
    status, beside = ns.finished(seconds=240), ns.finished("beside", 240)
    assert (status["phase"], beside["phase"]) == ("Succeeded",) * 2, (messages(status), messages(beside))
    expected = {"shop": 1, "pydantic": ["0.1", "0.1"], "sees the image's": False, "compiled": True, "hooked": "yes"}
    assert output(status, "look") == expected | {"commit": first}
    assert output(status, "script") == "from the tool\nfrom the Pipeline "
    assert output(status, "plain") == "from the Pipeline pydantic==0.1"
    assert status["code"]["commit"] == first
    assert len(package_index.downloads) == 2
    assert (pods_of(ns, "test") + pods_of(ns, "beside")).count("@environment") == 1
    for pod in ns.list("pods"):
        task, written = pod["metadata"]["annotations"]["dagwright.dev/task"], json.dumps(pod["spec"])
        assert ('"name": "git"' in written) == (task == "@code")
        assert ('"name": "db"' in written or '"secretRef": {"name": "all"' in written) == (task[0] != "@")
        assert TOKEN not in ns.log(pod["metadata"]["name"])

    # A clear keeps the commit, though the server no longer has it. One onto the latest definition does not.
    second = repository.push({"sales/src/shop/__init__.py": "VERSION = 2"}, amend=True)
    ns.cli("clear", "test", "look")
    ns.cli("clear", "beside", "look", "--latest")
    for run, commit, version in (("test", first, 1), ("beside", second, 2)):
        ns.task("look", run, phase="Succeeded", attempt=2)
        assert output(ns.status(run), "look") == expected | {"commit": commit, "shop": version}
    assert len(package_index.downloads) == 2

    # What the store has lost is made again, and the task loses no retry to that.
    folder = f"/data/namespaces/{ns.kubectl('get', 'ns', ns.name, '-o=jsonpath={.metadata.uid}').stdout}"
    controller("exec", "deployment/dagwright-store", "--", "rm", "-r", f"{folder}/code", f"{folder}/environments")
    ns.cli("clear", "beside", "--all")
    status = ns.until(lambda status: "finishedAt" in status and status["reopened"] == 2, "beside", 240)
    assert status["phase"] == "Succeeded", messages(status)
    assert output(status, "look") == expected | {"commit": second, "shop": 2}
    assert len(package_index.downloads) == 4
