"""`make soak` on the real cluster: tasks write to a ledger while controllers, the API server and pods are struck."""

import contextlib
import os
import random
import re
import threading
import time
from collections import Counter, defaultdict
from pathlib import Path

import pytest
import requests

from dagwright.engine.task.path import Path as TaskPath
from tests.support import bash, container, env, manifest
from tests.support.faults import own_controller
from tests.support.stack import command, controller_down, setting

pytestmark = pytest.mark.stack
ATTEMPTS, KILLS = (int(os.environ.get(name, default)) for name, default in (("ATTEMPTS", 2000), ("KILLS", 100)))
AFTER = {"a": [], "b": ["a"], "c": ["a"], "d": ["a"], "e": ["b", "c", "d"], "f": ["b"], "g": ["e", "f"]}
LIVE_RUNS = 4


def pipeline(web, busybox):
    host, port = web.server_address
    by_wget = 'note() { wget -qO /dev/null "$URL$AT/$1"; }; trap "exit 0" TERM; note began; sleep 0.2; note ended'
    by_bash = f"""for event in began ended; do
      exec 3<>/dev/tcp/{host}/{port}; printf 'GET %s HTTP/1.0\\r\\n\\r\\n' "$AT/$event" >&3; cat <&3 >/dev/null; done"""
    tasks = [
        bash(name, by_bash, after)
        if name in "abfg"
        else container(name, "sh", "-c", by_wget, after=after, image=busybox)
        for name, after in AFTER.items()
    ]
    defaults = {"disruptionRetries": 20, "env": env(URL=web.url, AT="/{{ run_id }}/{{ task }}/{{ attempt }}")}
    return manifest("Pipeline", "soak", tasks=tasks, defaults=defaults)


def megabytes(process):
    return int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1000


class Soak:
    def __init__(self, web, folder):
        self.web, self.folder, self.dice = web, folder, random.Random(1)
        self.options = "--reports", f"{setting('STACK_HOST')}:0", "--log-level=warning"
        self.struck, self.evicted, self.ended, self.live = Counter(), set(), {}, {}
        self.over = threading.Event()

    @property
    def attempts(self):
        return sum(request["path"].endswith("began") for request in self.web.requests)

    @property
    def started_ahead(self):
        entries = ((run, status, *item) for run, status in self.ended.items() for item in status["tasks"].items())
        return sum(
            entry["pod"] == TaskPath.of_task(task).name_ahead(run, status["uid"], entry["attempt"])
            for run, status, task, entry in entries
        )

    def keep_killing(self, ns):
        """Every other kill comes right after a write, before its reply."""
        while not self.over.is_set():
            with own_controller(ns, self.folder, *self.options) as (process, proxy):
                while not proxy.watches and process.poll() is None:
                    time.sleep(0.1)
                self.over.wait(self.dice.uniform(0.5, 4) if self.struck["kills"] < KILLS else None)
                if self.struck["kills"] % 2:
                    proxy.after_write, proxy.kills = lambda method, path: True, process
                    self.over.wait(1)
                self.struck["kills"] += bool(proxy.watches) and not self.over.is_set()

    def feed(self, ns, *, more):
        for run in ns.list("pipelineruns"):
            if "finishedAt" in run["status"]:
                self.ended[name := run["metadata"]["name"]] = run["status"]
                self.live.pop(name, None)
                ns.delete("pipelineruns", name)
        while more and list(self.live.values()).count(ns) < LIVE_RUNS:
            ns.create(manifest("PipelineRun", name := f"r{len(self.ended) + len(self.live)}", pipeline="soak"))
            self.live[name] = ns

    def evict(self, ns):
        if pods := ns.list("pods", labelSelector="dagwright.dev/active"):
            self.evicted.add(name := self.dice.choice(pods)["metadata"]["name"])
            with contextlib.suppress(AssertionError):  # it has gone meanwhile
                ns.evict(name)
                self.struck["evictions"] += 1

    def check_ledger(self):
        times = defaultdict(list)
        for request in self.web.requests:
            _, run, task, attempt, event = request["path"].split("/")
            times[run, task, int(attempt), event].append(request["at"])
        assert [key for key, seen in times.items() if len(seen) > 1] == [], "these ran twice"
        for (run, task, attempt, _), [moment] in times.items():
            last = self.ended[run]["tasks"][task]["attempt"]
            assert attempt <= last, f"{run} does not know of attempt {attempt} of {task}"
            assert attempt == last or moment < times[run, task, last, "began"][0], f"attempts of {run} {task} overlap"
        for run, status in self.ended.items():
            assert status["phase"] == "Succeeded", status
            done = {task: entry["attempt"] for task, entry in status["tasks"].items()}
            for task, entry in status["tasks"].items():
                assert (run, task, done[task], "ended") in times, f"{run} {task} counts as done, and is not"
                assert {each["pod"] for each in entry.get("history", ())} <= self.evicted, f"lost: {entry}"
                began = times[run, task, done[task], "began"]
                assert all(times[run, parent, done[parent], "ended"] < began for parent in AFTER[task])


def test_no_attempt_is_lost_or_doubled(new_namespace, web, busybox, tmp_path):
    """One namespace's controller is killed again and again. The other's lives throughout, to show its memory."""
    soak, spaces, memory = Soak(web, tmp_path), (new_namespace(), new_namespace()), []
    for ns in spaces:
        ns.create(pipeline(web, busybox))
    killer = threading.Thread(target=soak.keep_killing, args=[spaces[0]])
    with controller_down(), own_controller(spaces[1], tmp_path, *soak.options) as (steady, proxy):
        killer.start()
        try:
            progress_at = time.monotonic()
            while (more := soak.attempts < ATTEMPTS or soak.struck["kills"] < KILLS) or soak.live:
                before, share = len(soak.ended), soak.attempts / ATTEMPTS
                with contextlib.suppress(requests.ConnectionError):
                    for ns in spaces:
                        soak.feed(ns, more=more)
                    if more and soak.dice.random() < 0.15:
                        soak.evict(soak.dice.choice(spaces))
                if more and share * 4 > soak.struck["API server restarts"] + 1:
                    soak.struck["API server restarts"] += 1
                    command("hack/stack", "restart-api")
                if more and share * 4 > soak.struck["stalled watches"] + 0.5:
                    soak.struck["stalled watches"] += 1
                    proxy.stall_watches()
                assert steady.poll() is None, "the controller gave up"
                memory.append(megabytes(steady))
                progress_at = time.monotonic() if len(soak.ended) > before else progress_at
                assert time.monotonic() < progress_at + 300, f"stuck: {[*soak.live]}"
                time.sleep(1)
        finally:
            soak.over.set()
            killer.join()
    early, late = memory[len(memory) // 4], memory[-1]
    print(f"\n{soak.attempts:,} attempts in {len(soak.ended)} runs, through {dict(soak.struck)}")
    print(f"{soak.started_ahead:,} tasks ran in pods that were started ahead")
    print(f"memory: {early:.0f} MB after a quarter of the time, {late:.0f} MB at the end")
    soak.check_ledger()
    assert soak.started_ahead
    assert late < early * 1.1
