"""A dashboard process, and real Chromium to look at it. For the tests and the benchmark."""

import contextlib
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

_QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
LAUNCH: dict[str, Any] = {"executable_path": shutil.which("chromium"), "args": _QUIET}


@contextlib.contextmanager
def dashboard(*options: str, **variables: str) -> Iterator[str]:
    """The last word that it prints: its link, or if it is shared its port."""
    command = [sys.executable, "-m", "dagwright", "ui", "--port=0", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | variables) as process:
        try:
            assert process.stdout
            yield process.stdout.readline().split()[-1]
        finally:
            process.terminate()
