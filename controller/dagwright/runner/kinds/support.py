"""Provides the helpers that the built-in kinds share."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, TYPE_CHECKING, Any

from dagwright.runner.masking import Mask, Secrets, connection
from dagwright.runner.protocol import FILES_VARIABLE, OUTPUT_BYTES, WORKSPACE_VARIABLE, Fail, TaskError

if TYPE_CHECKING:
    from dagwright.runner.outputs.json_text import GrowingList
    from dagwright.runner.outputs.sending import Sender

NEEDS_THE_STORE = f"the limit of {OUTPUT_BYTES // 1024} KiB for an output that cannot go to the store"


class Connection(dict[str, str]):
    """Holds a Secret's keys under their normalised names."""

    def __init__(self, secret: str, prefix: str) -> None:
        super().__init__(connection(prefix) if secret else {})
        self.secret, self._prefixes = secret, [prefix] if secret else []

    def __missing__(self, key: str) -> str:
        raise Fail(f"the Secret {self.secret} has no key {key}")

    def first(self, *keys: str) -> str | None:
        return next((self[key] for key in keys if self.get(key)), None)

    def excerpt(self, text: str, characters: int = 300) -> str:
        """Returns the start of a server's text. It masks first, as a secret that is cut would be missed."""
        masked = Mask(Secrets(self._prefixes, [])).whole(text.encode(errors="replace")).decode(errors="replace")
        return " ".join(masked.split())[:characters]

    def ca_file(self) -> str | None:
        if "cacrt" not in self:
            return None
        with open("ca.crt", "w") as file:
            file.write(self["cacrt"])
        return os.path.abspath("ca.crt")


def list_output(items: "GrowingList", sender: "Sender | None") -> Any:
    """Returns the list as an output. One that is large is in the store by then."""
    if sender and items.is_large:
        return sender.list_of(items)
    with items.finished() as file:
        return json.load(file)


def is_an_input(name: str) -> bool:
    """Tells whether a path leads to a file that was fetched from the store. Those lie beside the task's own files."""
    files = os.environ.get(FILES_VARIABLE)
    return bool(files and os.path.realpath(name).startswith(os.path.realpath(f"{files}/../inputs") + os.sep))


def in_workspace(name: str) -> str:
    if WORKSPACE_VARIABLE not in os.environ:
        raise Fail(f"{name!r} is no file that a task has output, and spec.workspace is not set")
    root = os.path.realpath(os.environ[WORKSPACE_VARIABLE])
    if not (path := os.path.realpath(os.path.join(root, name))).startswith(root + os.sep):
        raise Fail(f"{name!r} is not a file inside the workspace")
    return path


@contextmanager
def new_file(name: str) -> Iterator[IO[bytes]]:
    """Opens a file in the workspace for writing. It gets its name only once it is whole, and a failure leaves none."""
    if os.path.isdir(path := in_workspace(name)):
        raise Fail(f"{name!r} is a folder, and not a file")
    folder, file_name = os.path.split(path)
    part = f"{folder}/.{file_name}.part"
    try:
        os.makedirs(folder, exist_ok=True)
        with open(part, "wb") as file:
            yield file
        os.replace(part, path)
    except OSError as error:
        raise TaskError(f"{name} cannot be written: {error.strerror}") from None
    finally:
        with suppress(OSError):
            os.remove(part)


def first_cause(error: BaseException) -> str:
    """Returns the innermost cause, as clients wrap a refused connection in layers that add nothing but the URL."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return (error.strerror if isinstance(error, OSError) else None) or str(error) or type(error).__name__
