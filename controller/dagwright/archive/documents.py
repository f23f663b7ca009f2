"""Builds the archive's documents. Each has a fixed id, so writing one again changes nothing."""

import codecs
from collections.abc import Iterator, Mapping

from dagwright.api import names
from dagwright.api.fields import Json, Status, compact_json
from dagwright.api.logs import LAST_LINES, LogPart, LogState, Progress, after
from dagwright.api.packing import unpacked
from dagwright.engine.task.path import SECTIONS, Path

FORMAT = 1
DEFAULT_INDEX = "dagwright-archive"
_CHUNK_CHARACTERS = 128 * 1024

Document = tuple[str, Json]

_KEYWORDS = ("type", "namespace", "pipeline", "run", "runUid", "task", "callback", "pod", "phase", "reason", "trigger")
MAPPINGS = {
    # Task names and parameters as fields would grow the mapping without bound.
    "dynamic": False,
    "_meta": {"format": FORMAT},
    "properties": {
        **{name: {"type": "keyword"} for name in _KEYWORDS},
        **{name: {"type": "integer"} for name in ("format", "attempt", "index", "chunk", "exitCode", "missingLines")},
        **{name: {"type": "date"} for name in ("@timestamp", "logicalDate", "startedAt", "finishedAt")},
        **{name: {"type": "text"} for name in ("message", "log")},
    },
}


def _picked(source: Json, *fields: str) -> Json:
    return {field: source[field] for field in fields if source.get(field) is not None}


def _place(path: Path) -> Json:
    """Within a group, `index` is that of the outermost item, and `path` tells the rest."""
    place: Json = {"task": path.task} | ({"callback": path.event} if path.section == "callbacks" else {})
    if path.indexes:
        place |= {"index": path.indexes[0]} | ({"path": str(path)} if len(path.steps()[1]) > 1 else {})
    return place


def _of_run(kind: str, namespace: str, pipeline: str, name: str, uid: str) -> Json:
    return {"format": FORMAT, "type": kind, "namespace": namespace, "pipeline": pipeline, "run": name, "runUid": uid}


def of_run(run: Json) -> Iterator[Document]:
    """Yields the run, and the attempts that its status still knows."""
    metadata, status = run["metadata"], unpacked(run["status"])
    identity = metadata["namespace"], run["spec"]["pipeline"], metadata["name"], metadata["uid"]
    summary = _picked(status, "phase", "reason", "message", "trigger", "logicalDate", "startedAt", "finishedAt")
    whole = {"@timestamp": metadata["creationTimestamp"], "resource": compact_json(run | {"status": status})}
    yield f"run/{metadata['uid']}", _of_run("run", *identity) | summary | whole
    for section in SECTIONS:
        for key, entry in status.get(section, {}).items():
            for attempt in {
                each["attempt"]: each for each in (entry, *entry.get("history", ())) if "pod" in each
            }.values():
                told = _picked(attempt, "attempt", "pod", "phase", "reason", "message", "startedAt", "finishedAt")
                yield attempt_id(attempt["pod"]), _of_run("attempt", *identity) | _place(Path(section, key)) | told


class Copied(Status):
    """Says how much of a log has been copied. It is part of the attempt's document."""

    progress: Progress = Progress()
    characters: int = 0
    # These bytes, in hex, begin a character that the next part ends.
    undecoded: str = ""


def attempt_id(pod: str) -> str:
    return f"attempt/{pod}"


def _chunk_id(pod: str, chunk: int) -> str:
    return f"log/{pod}/{chunk}"


def copied_in(attempt: Json | None) -> Copied:
    if attempt and "copied" in attempt:
        return Copied.model_validate_json(attempt["copied"])
    # Earlier releases wrote the whole log together with the pod's creation time.
    return Copied(progress=Progress(state=LogState.COMPLETE if "@timestamp" in (attempt or ()) else LogState.OPEN))


def chunks_to_extend(part: LogPart, copied: Copied) -> set[str]:
    """Returns the ids of the chunks that `of_part` needs: the last if it has room, and the first for a preface."""
    last, used = divmod(copied.characters, _CHUNK_CHARACTERS)
    wanted = [last] * bool(used) + [0] * bool(part.preface and copied.characters)
    return {_chunk_id(part.pod, chunk) for chunk in wanted}


def of_part(pod: Json, terminated: Json, part: LogPart, copied: Copied, earlier: Mapping[str, str]) -> list[Document]:
    """Takes a pod's metadata, and returns the chunks that the part adds or changes, and last the attempt.

    A chunk's text depends only on the log, so one that was written before a crash is written over.
    """
    marks, state = pod["annotations"], part.progress.state
    identity = pod["namespace"], marks[names.PIPELINE], marks[names.RUN], part.run
    place = _place(Path.of_pod({"metadata": pod})) | {"attempt": part.attempt, "pod": part.pod}
    place["@timestamp"] = part.created_at
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    added = decoder.decode(bytes.fromhex(copied.undecoded) + part.text, state is not LogState.OPEN)
    first, used = divmod(copied.characters, _CHUNK_CHARACTERS)
    text = earlier.get(_chunk_id(part.pod, first), "").removeprefix(part.preface)[:used] + added
    if state is LogState.BROKEN_OFF:
        text += after(text[-1:].encode(), LAST_LINES[state]).decode()
    starts = range(0, len(text), _CHUNK_CHARACTERS)
    chunks = {chunk: text[start : start + _CHUNK_CHARACTERS] for chunk, start in enumerate(starts, first)}
    if part.preface:
        start = chunks.get(0) or earlier.get(_chunk_id(part.pod, 0), "").removeprefix(part.preface)
        chunks[0] = part.preface + start
    now = Copied(
        progress=part.progress, characters=copied.characters + len(added), undecoded=decoder.getstate()[0].hex()
    )
    told = _picked(terminated, "exitCode", "startedAt", "finishedAt") | {"copied": now.model_dump_json(by_alias=True)}
    told |= {} if part.missing_lines is None else {"missingLines": part.missing_lines}
    return [
        *((_chunk_id(part.pod, n), _of_run("log", *identity) | place | {"chunk": n, "log": chunks[n]}) for n in chunks),
        (attempt_id(part.pod), _of_run("attempt", *identity) | place | told),
    ]
