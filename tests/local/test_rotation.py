"""A mounted Secret changes while its task runs."""

import json
import os
import shutil
import subprocess
import sys
import time

import pytest

from dagwright.api.task import Task
from dagwright.runner import masking, protocol
from dagwright.runner.masking import Mask, Secrets, note_secrets
from dagwright.tasks.kinds import process_for
from tests.support import bash
from tests.support.stack import eventually

OLD, MIDDLE, NEW = "Kq7vR2mX9pL4wT8zN3bY6cJ1", "Zx5hG8dS1fA6jU0eW4oM7iV2", "Pn3tB9yC2kE7rH5uD1gQ8sF6"


def mount(folder, *, link=True, **keys):
    """Changes a volume in the kubelet's steps. Without `link`, it stops before new keys get their links."""
    before = list(folder.glob("..2*"))
    (files := folder / f"..2{time.monotonic_ns()}").mkdir(parents=True)
    for key, value in keys.items():
        (files / key).write_text(value)
    (folder / "..data_tmp").symlink_to(files.name)
    (folder / "..data_tmp").replace(folder / "..data")
    for key in keys if link else ():
        if not (folder / key).is_symlink():
            (folder / key).symlink_to(f"..data/{key}")
    for each in before:
        shutil.rmtree(each)


@pytest.fixture(autouse=True)
def _no_runner_is_left(monkeypatch):
    monkeypatch.setattr(masking, "_current", [])


@pytest.mark.parametrize("path", ["", "token"], ids=["a volume", "an item of a projected volume"])
@pytest.mark.parametrize("prints_before", [False, True])
def test_the_old_and_the_new_value_are_masked_and_kept_out_of_outputs(tmp_path, path, prints_before):
    mount(tmp_path, token=OLD)
    mask = Mask(secrets := Secrets([], [], [str(tmp_path / path)]))
    if prints_before:
        assert mask.stream(f"{OLD} and {NEW}.\n".encode()) == f"*** and {NEW}.\n".encode()
    mount(tmp_path, token=NEW)
    assert mask.stream(f"{OLD} and {NEW}.\n".encode()) == b"*** and ***.\n"
    assert [secrets.key_found_in(value) for value in (OLD, NEW, MIDDLE)] == ["token", "token", None]


def test_a_new_key_of_an_empty_volume_is_known_before_its_link_is_made(tmp_path):
    mount(tmp_path)
    secrets = Secrets([], [], [str(tmp_path)])
    assert not secrets.found_in(NEW)
    mount(tmp_path, link=False, token=NEW)
    assert secrets.found_in(NEW)


def test_a_long_log_reads_no_file_and_builds_no_search_again(tmp_path, monkeypatch):
    mount(tmp_path, token=OLD)
    mask = Mask(secrets := Secrets([], [], [str(tmp_path)]))
    search = secrets.search
    with monkeypatch.context() as patch:
        patch.setattr(masking, "_files", lambda _: pytest.fail("it was read again"))
        assert mask.whole(log := b"a line\n" * 100_000) == log
    mount(tmp_path, token=OLD)
    assert secrets.found_in(OLD)
    assert secrets.search is search


def test_a_process_that_began_earlier_learns_a_value_that_has_come_and_gone(tmp_path):
    mount(volume := tmp_path / "volume", token=OLD)
    runner, task = (Secrets([], [], [str(volume)]) for _ in range(2))
    for each in (runner, task):
        each.learn_from(str(tmp_path / "learnt"))
    mount(volume, token=MIDDLE)
    Mask(runner).keep_up()
    mount(volume, token=NEW)
    assert all(map(task.found_in, (OLD, MIDDLE, NEW)))


def test_a_secret_is_learnt_from_each_check_of_a_sensor(tmp_path):
    runner, learnt = Secrets([], []), tmp_path / "learnt"
    runner.learn_from(str(learnt))
    for value in (OLD, NEW):
        Secrets([], []).learn_from(str(learnt))
        note_secrets({"token": value})
        assert runner.found_in(value)
        learnt.unlink()
        assert runner.found_in(OLD)


def test_a_silent_task_cannot_show_a_value_that_has_come_and_gone(tmp_path):
    mount(volume := tmp_path / "volume", token=OLD)
    script = f"""
        for step in 1 2 3; do seen="$seen $(cat {volume}/token)"; touch {tmp_path}/read$step; read; done
        echo "saw$seen"; echo $seen | cut -d' ' -f2 > "$DAGWRIGHT_OUTPUT"
    """
    job = process_for(Task.model_validate(bash("a", script)), {}).job
    job["secrets"]["paths"] = [str(volume)]
    variables = {protocol.JOB_VARIABLE: json.dumps(job), protocol.REPORT_VARIABLE: str(tmp_path / "report")}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, "-m", "dagwright.runner"]
    with subprocess.Popen(command, env=os.environ | variables | {"TMPDIR": str(tmp_path)}, **pipes) as runner:
        for step, value in enumerate((MIDDLE, NEW), 1):
            eventually((tmp_path / f"read{step}").exists, 30)
            mount(volume, token=value)
            eventually(lambda: any(value in each.read_text() for each in tmp_path.glob("*/secrets")), 30)  # noqa: B023
            print(file=runner.stdin, flush=True)
        log = runner.communicate("\n", 30)[0]
    assert (runner.returncode, log.splitlines()[0]) == (1, "saw *** *** ***")
    assert "secret" in (report := (tmp_path / "report").read_text())
    assert MIDDLE not in log + report
