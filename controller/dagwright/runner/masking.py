"""Keeps secrets out of a task's log, its error message and its output."""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dagwright.runner.secret_parts import Parts
    from dagwright.runner.secret_search import Search, Span

# A pod gets a second copy of a Secret under this prefix, if its variables have none to tell them by.
COPY_PREFIX = "DAGWRIGHT_SECRET_"
_MOST_KEYS_TRIED = 100
_FILE_BYTES = 1 << 20
_CHUNK_BYTES = 1 << 16
# A secret can lie across two chunks, so this much of a stream is looked at twice.
_OVERLAP_BYTES = 512
# The kubelet changes all the files of a volume at once, by pointing this link at a new folder.
_CURRENT_FILES = "..data"


def plain_key(key: str) -> str:
    """Normalises a key, so that `apiKey`, `API_KEY` and `api-key` are the same."""
    return re.sub(r"[-_.]", "", key).lower()


def connection(prefix: str) -> dict[str, str]:
    # `echo secret | base64` leaves a line break that is no part of the secret.
    return {
        plain_key(name.removeprefix(prefix)): value.rstrip("\r\n")
        for name, value in os.environ.items()
        if name.startswith(prefix)
    }


def tidy_environment(prefixes: Iterable[str]) -> None:
    """Drops the copies of Secrets, and adds names with underscores, as a shell cannot read one with a dash or a dot."""
    for name in {name for prefix in prefixes for name in os.environ if name.startswith(prefix)}:
        if name.startswith(COPY_PREFIX):
            del os.environ[name]
        else:
            os.environ.setdefault(re.sub(r"[-.]", "_", name), os.environ[name])


def _files(path: str) -> Iterator[tuple[list[str], str]]:
    """Yields the name and text of each file of a mounted Secret."""
    try:
        if os.path.isdir(path):
            # The kubelet keeps the real files in folders whose names start with two dots, and links to them.
            for name in os.listdir(path):
                yield from () if name.startswith("..") else _files(f"{path}/{name}")
        elif os.path.isfile(path):
            with open(path, "rb") as file:
                yield [os.path.basename(path)], os.fsdecode(file.read(_FILE_BYTES))
    except OSError:  # The task cannot read it either.
        pass


def _version(path: str) -> tuple[int, int, int] | None:
    """Returns something that changes when a file is written to, or a link is pointed elsewhere."""
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns


# The runner puts the task's Secrets here before it starts the task, which adds those that it fetches.
_current: list[Secrets] = []


def note_secrets(keys: Mapping[str, str]) -> None:
    """Has the keys of a Secret that the task has fetched treated like those that its pod was given."""
    for secrets in _current:
        secrets.share([([key], value) for key, value in keys.items()])


def learnt_file() -> str:
    """Returns the file in which the task's processes note secrets."""
    return next((secrets._learnt_file for secrets in _current), os.devnull)


def holds_secret(text: str) -> bool:
    return any(secrets.found_in(text) for secrets in _current)


class Secrets:
    """Holds every value that a task has had from Secrets. Nothing is worked out until there is a text to search.

    `variables` has pairs of a variable and the Secret's key that it comes from. `paths` are where Secrets are mounted.
    `plain` names variables that come from no Secret, whatever they start with.
    """

    def __init__(
        self,
        prefixes: Iterable[str],
        variables: Iterable[Sequence[str]],
        paths: Iterable[str] = (),
        plain: Iterable[str] = (),
    ) -> None:
        given = {name: os.environ[name] for name in os.environ.keys() - set(plain)}
        self._entries = [
            ([name.removeprefix(prefix)], value)
            for prefix in prefixes
            for name, value in sorted(given.items())
            if name.startswith(prefix)
        ]
        self._entries += [([name, key], given[name]) for name, key in variables if name in given]
        self._paths, self._learnt_file = list(paths), ""
        self._versions: dict[str, tuple[int, int, int] | None] = {}
        self._known = {(names[-1], value) for names, value in self._entries}
        # The task may read a value now, and print it when it is no longer mounted.
        self._add(self._changed_files())

    def learn_from(self, path: str) -> None:
        _current[:] = [self]
        self._learnt_file = path

    def _add(self, entries: Iterable[tuple[list[str], str]]) -> list[tuple[list[str], str]]:
        """Returns those that are new."""
        if new := [(names, value) for names, value in entries if (names[-1], value) not in self._known]:
            self._known.update((names[-1], value) for names, value in new)
            self._entries += new
            vars(self).pop("_parts", None)
            vars(self).pop("search", None)
        return new

    def _has_changed(self, path: str) -> bool:
        before, self._versions[path] = self._versions.get(path), _version(path)
        return self._versions[path] != before

    def _changed_files(self) -> Iterator[tuple[list[str], str]]:
        for path in self._paths:
            # The link to a new key is made a moment after the change, so the files are read where they really are.
            real = linked if os.path.lexists(linked := f"{path}/{_CURRENT_FILES}") else path
            yield from _files(real) if self._has_changed(real) else ()

    def share(self, entries: Iterable[tuple[list[str], str]]) -> None:
        """Adds secrets, and tells the runner's other processes of them."""
        if (new := self._add(entries)) and self._learnt_file:
            with open(self._learnt_file, "a") as file:
                file.write(f"\n{json.dumps(new)}\n")

    def follow_mounts(self) -> None:
        """Adds the new values of mounted Secrets. The old ones stay."""
        # A full disk must not end the masking of the log.
        with contextlib.suppress(OSError):
            self.share(self._changed_files())

    def _learn(self) -> None:
        """A secret is noted or mounted before the task can print it, so looking before each search is soon enough."""
        if self._learnt_file and self._has_changed(self._learnt_file):
            # It is read from its start, as each check of a sensor begins a new one. A line may be unfinished.
            with contextlib.suppress(FileNotFoundError), open(self._learnt_file, "rb") as file:
                for line in file:
                    with contextlib.suppress(ValueError):
                        self._add(json.loads(line))
        self.follow_mounts()

    def __bool__(self) -> bool:
        self._learn()
        return bool(self._entries or self._paths)

    def prepare(self) -> None:
        """Gets ready to search, unless that is much work, which a task that prints nothing would wait for in vain."""
        if self._entries and not self._paths and sum(len(value) for _, value in self._entries) < _CHUNK_BYTES // 4:
            self.search.spans(b"")

    @cached_property
    def _parts(self) -> Parts:
        from dagwright.runner.secret_parts import Parts

        return Parts(self._entries)

    @cached_property
    def search(self) -> Search:
        from dagwright.runner.secret_search import Search

        return Search(self._parts.secret, self._parts.public)

    def spans_in(self, raw: bytes) -> list[Span]:
        """Returns where an output gives a secret away."""
        # A password that is also the database's name, as in many a test set-up, cannot be kept out of an output.
        public = {each.lower() for each in self._parts.public}
        return [span for span in self.search.spans(raw) if os.fsdecode(raw[slice(*span)]).lower() not in public]

    def found_in(self, text: str) -> bool:
        return bool(self and self.spans_in(text.encode(errors="replace")))

    def key_found_in(self, text: str) -> str | None:
        """Returns the name of a key whose value the text gives away."""
        for entry in self._entries[:_MOST_KEYS_TRIED]:
            (alone := Secrets([], []))._entries = [entry]
            if alone.found_in(text):
                return entry[0][-1]
        return None


class Mask:
    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._shown = self._held = b""
        self._ends_masked = False

    def keep_up(self) -> None:
        """Is called now and then, as a value can be mounted and replaced again while the task prints nothing."""
        self._secrets.follow_mounts()

    def whole(self, text: bytes) -> bytes:
        mask = Mask(self._secrets)
        chunks = (text[start : start + _CHUNK_BYTES] for start in range(0, len(text), _CHUNK_BYTES))
        return b"".join(map(mask.stream, chunks)) + mask.stream(b"")

    def stream(self, chunk: bytes) -> bytes:
        """Masks a chunk, holding back the end of an unfinished line. An empty chunk ends the stream."""
        if not self._secrets or not (chunk or self._held):
            return chunk
        text, start = self._shown + self._held + chunk, len(self._shown)
        cut = max(start, self._safe_end(text)) if chunk else len(text)
        masked = self._masked(text, start, cut, self._secrets.search.spans(text)) if cut > start else b""
        self._shown, self._held = text[max(0, cut - _OVERLAP_BYTES) : cut], text[cut:]
        return masked

    def _safe_end(self, text: bytes) -> int:
        end = text.rfind(b"\n") + 1
        last_line = text.rfind(b"\n", 0, max(0, end - 1)) + 1
        if self._secrets.search.may_go_on(text[last_line:end]):
            end = last_line
        return max(end, len(text) - _OVERLAP_BYTES)

    def _masked(self, text: bytes, at: int, cut: int, spans: list[Span]) -> bytes:
        pieces: list[bytes] = []
        for start, end in spans:
            if end <= at or start >= cut:
                continue
            if start > at or (start == at and not pieces) or not self._ends_masked:
                pieces += [text[at:start], b"***"]
            start, at = max(start, at), min(end, cut)
            pieces.append(b"\n***" * text.count(b"\n", start, at - 1) + b"\n" * text.endswith(b"\n", start, at))
            self._ends_masked = not text.endswith(b"\n", start, at)
        self._ends_masked = self._ends_masked and at == cut
        return b"".join(pieces) + text[at:cut]
