"""Puts what `--mock` names in the folder that is a local run's store, and reads outputs from there."""

import json
from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import dataclass
from pathlib import Path

from dagwright.api.names import digest
from dagwright.api.store import outputs_key
from dagwright.engine.task.observations import Ended, Outcome
from dagwright.engine.task.parts import FILE_NAME, Part, as_reported, text_of
from dagwright.runner.masking import Secrets
from dagwright.runner.outputs import PART_TYPES, PATHS, part_key
from dagwright.runner.outputs.sending import Sender, Sent
from dagwright.runner.protocol import TaskError

_PIECE_BYTES = 1 << 20


@dataclass(frozen=True)
class LocalOutputs:
    store: Path
    run_uid: str

    def path_of(self, part: Part) -> Path:
        return self.store / part_key(outputs_key(self.run_uid), part.pod, part.number)

    async def fetch(self, part: Part) -> AsyncGenerator[bytes]:
        with self.path_of(part).open("rb") as file:
            while piece := file.read(_PIECE_BYTES):
                yield piece

    async def keep(self, part: Part, pieces: AsyncIterator[bytes]) -> None:
        (path := self.path_of(part)).parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            async for piece in pieces:
                file.write(piece)

    def mock(self, task: str, part_type: str, path: Path, *, is_the_file: bool) -> Ended:
        """Returns the ending of a task that has output what is at the path. With no type, that is the path itself.

        `is_the_file` is for a task with `outputFormat: File`. Raises TaskError, OSError or ValueError.
        """
        if part_type and (is_the_file or part_type not in PART_TYPES or part_type in PATHS):
            known = ", ".join(each for each in PART_TYPES if each not in PATHS)
            raise TaskError("it outputs a file, so write @PATH" if is_the_file else f"the types are {known}")
        pod = f"mock-{digest(task)}"
        (scratch := self.store / pod).mkdir(parents=True)
        job = {"outputKey": outputs_key(self.run_uid, pod), "trustOutput": True}
        sender = Sender(job, str(scratch), Secrets([], []), str(self.store))
        if is_the_file:
            (value := scratch / FILE_NAME).symlink_to(path.resolve(strict=True))
            text, has_parts = sender.text_of(value)
        elif part_type in ("", "json", "bytes"):
            read = {"": Path, "json": lambda each: json.loads(each.read_bytes()), "bytes": Path.read_bytes}[part_type]
            text, has_parts = sender.text_of(read(path))
        else:
            with path.open("rb") as file:
                text, has_parts = sender.text_of(Sent(sender.put(file, part_type)))
        text = text_of(as_reported(text, task, pod))[0] if has_parts else text
        return Ended(Outcome.SUCCEEDED, "Mocked", output=text, has_parts=has_parts)
