"""Asks the user's Airflow to describe the DAGs at a path."""

import contextlib
import json
import os
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from dagwright.airflow.forking import NO_AIRFLOW
from dagwright.api.fields import Json
from dagwright.tasks.launchers import SOURCE_VARIABLE, carried


class CannotLoad(Exception):
    pass


@dataclass(frozen=True)
class Layout:
    """Lists the folders that DAGs import from, the DAG folder first. A pipeline's files are named from `base`."""

    base: Path
    folders: tuple[Path, ...]

    @classmethod
    def of(cls, path: Path) -> "Layout":
        folder = path if path.is_dir() else path.parent
        if (dags := next((each for each in (folder, *folder.parents[:3]) if each.name == "dags"), None)) is None:
            return cls(folder, (folder,))
        base = dags.parent
        config = [base / "config"] * (base / "config/airflow_local_settings.py").is_file()
        return cls(base, tuple(each for each in (dags, base / "plugins", *config, base) if each.is_dir()))

    def name_of(self, file: Path) -> str:
        return file.relative_to(self.base).as_posix()


def _records(child: subprocess.Popen[bytes], log: IO[bytes], python: str) -> Iterator[Json]:
    yield from map(json.loads, child.stdout or ())
    if child.wait() == NO_AIRFLOW:
        raise CannotLoad(f"{python} has no Airflow; name the Python of your Airflow with --python")
    if child.returncode:
        log.seek(0)
        raise CannotLoad(
            f"Airflow stopped with exit code {child.returncode}:\n{log.read()[-2000:].decode(errors='replace')}"
        )


@contextlib.contextmanager
def describing(
    path: Path, layout: Layout, python: str, module: str = "dagwright.airflow.describe", arguments: Sequence[str] = ()
) -> Iterator[Iterator[Json]]:
    """Starts Airflow and yields its records: the versions, then each DAG and each error. Raises CannotLoad.

    Another module's `main` may write the records instead. It gets the arguments from `forking.begin`.
    """
    boot, source = carried(module)
    settings = {"AIRFLOW__CORE__DAGS_FOLDER": str(layout.folders[0]), "AIRFLOW__CORE__LOAD_EXAMPLES": "False"}
    if (plugins := layout.base / "plugins") in layout.folders:
        settings["AIRFLOW__CORE__PLUGINS_FOLDER"] = str(plugins)
    environment = os.environ | settings | {SOURCE_VARIABLE: source}
    command = [python, *boot, str(path), json.dumps([*map(str, layout.folders)]), *arguments]
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            command, env=environment | {"TMPDIR": scratch}, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log
        ) as child,
    ):
        yield _records(child, log, python)
