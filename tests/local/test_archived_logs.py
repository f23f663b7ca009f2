"""The archive says so when the kubelet no longer had all of a log. The runner here is the real one."""

import os
import subprocess
import sys
from itertools import pairwise

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from dagwright.api import names
from dagwright.api.logs import LogPart, LogState, Progress
from dagwright.archive.documents import Copied, chunks_to_extend, copied_in, of_part
from dagwright.kube.log_place import Seen
from dagwright.operator.archiver.pod_log import PodLog
from dagwright.runner.protocol import REPORT_VARIABLE, without_frame
from tests.support import bash
from tests.support.local import dagwright


@pytest.mark.parametrize(
    "ending",
    [
        "true",
        "exit 3",
        "exit 99",
        "seq 9000 >$DAGWRIGHT_OUTPUT",
        r"printf '\xff' >$DAGWRIGHT_OUTPUT",
        "kill $PPID; sleep 60",
    ],
)
def test_missing_lines_are_counted_however_the_task_ends(pipeline_file, tmp_path, ending):
    pod = yaml.safe_load(dagwright("render", pipeline_file(bash("a", f"seq 2000; {ending}")), "a", "--pod").stdout)
    pod["metadata"] |= {"namespace": "ns", "creationTimestamp": "2030-01-01T00:00:00Z"}
    main = pod["spec"]["containers"][0]
    variables = {each["name"]: each["value"].replace("$$", "$") for each in main["env"]}
    variables |= {REPORT_VARIABLE: str(tmp_path / "report"), "TMPDIR": str(tmp_path)}
    command = [sys.executable, *main["command"][1:]]
    written = subprocess.run(command, env=os.environ | variables, capture_output=True, timeout=60).stdout
    report = (tmp_path / "report").read_text()

    def archived(log, message=report, first_read=None):
        ended = {"message": message, "startedAt": "2030-01-01T00:00:00Z", "finishedAt": "2030-01-01T00:01:00Z"}
        copy = PodLog(pod["metadata"], masked=True, state={"terminated": ended})
        copy.start_from(Progress())
        copy.place.seen = Seen(lines=log.count(b"\n"), began_late=bool(first_read), first_stamp=first_read or "")
        copy.unsent += log
        copy.ending = LogState.COMPLETE
        *chunks, attempt = (document for _, document in of_part(*copy.next_part(has_text=True), Copied(), {}))
        return attempt.get("missingLines"), "".join(chunk["log"] for chunk in chunks)

    whole, late = without_frame(written), "2030-01-01T00:00:30.000000000Z"
    assert archived(written) == archived(written, first_read=late) == (0, whole)
    missing, text = archived(written[written.index(b"1501") :])
    note, _, rest = text.partition("\n")
    assert (missing, note.startswith("[1,500 of 2,00"), rest) == (1500, True, whole[whole.index("1501") :])
    # With no runner to count, only a log that was opened late, and begins well after its container, is in doubt.
    assert archived(b"a", "") == archived(b"a", '{"logLines": 99999999999}') == (None, "a")
    assert archived(b"a", "", "2030-01-01T00:00:01.000000000Z") == (None, "a")
    assert archived(b"a", "", late)[1].startswith("[the start of this log may be missing")


@given(st.lists(st.tuples(st.binary(max_size=9), st.sampled_from([0, 1, 50_000])), max_size=8), st.data())
def test_a_log_that_comes_in_parts_makes_the_same_chunks_as_a_whole(pieces, data):
    whole = b"".join(odd + "\u20ac".encode() * count for odd, count in pieces)
    cuts = sorted(data.draw(st.integers(0, len(whole))) for _ in pieces)
    preface = data.draw(st.sampled_from(["", "[missing]\n"]))
    marks = {names.PIPELINE: "p", names.RUN: "r", names.INSTANCE: "tasks/a"}
    about = {"run": "uid", "pod": "pod", "instance": "tasks/a", "attempt": 1, "created_at": "now", "masked": True}
    index = {}
    for number, (start, end) in enumerate(pairwise([0, *cuts, len(whole)])):
        is_last = number == len(cuts)
        progress = Progress(size=end, state=LogState.COMPLETE if is_last else LogState.OPEN)
        part = LogPart(**about, offset=start, progress=progress, text=whole[start:end], preface=preface * is_last)
        # The first try ends in a crash, before the attempt's document is written.
        for written in (slice(-1), slice(None)):
            copied = copied_in(index.get("attempt/pod"))
            earlier = {key: index[key]["log"] for key in chunks_to_extend(part, copied)}
            index |= dict(of_part({"namespace": "ns", "annotations": marks}, {}, part, copied, earlier)[written])
    chunks = [index[f"log/pod/{number}"]["log"] for number in range(len(index) - 1)]
    assert "".join(chunks) == preface + whole.decode(errors="replace")
    assert {len(chunk.removeprefix(preface)) for chunk in chunks[:-1]} <= {128 * 1024}
