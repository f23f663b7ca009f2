"""Starts the two sides of the check in the user's Python: Airflow with the original files, and a pod without them."""

import contextlib
import json
import os
import shutil
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from dagwright.airflow.loading import Layout, describing
from dagwright.api.fields import Json
from dagwright.authoring.project.checkouts import Checkout
from dagwright.authoring.project.ignoring import CannotShip
from dagwright.local.environment import Sources
from dagwright.local.objects import write_objects
from dagwright.runner.airflow.names import ENVIRONMENT
from dagwright.runner.protocol import OBJECTS_VARIABLE
from dagwright.runner.work import write_files

FROM_THE_ENVIRONMENT = ("AIRFLOW_VAR_", "AIRFLOW_CONN_")
_IMPORT = "import importlib, sys; sys.path[0] = '.'; [importlib.import_module(name) for name in sys.argv[1:]]"


@contextlib.contextmanager
def _scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="dagwright-", ignore_cleanup_errors=True) as folder:
        yield Path(folder).resolve()


def _by_dag(records: list[Json], files: Mapping[str, Json]) -> dict[str, Json]:
    """An error of a whole file is that of each of its DAGs."""
    return {dag: each for each in records for dag in (files[each["file"]] if "file" in each else [each["dag"]])}


def _check_out(project: Path, folder: Path) -> None:
    """Copies the files that Git tracks, or all of them where there is no repository yet."""
    try:
        names = Checkout(project).git("ls-files", "-z").split("\0")
    except CannotShip:
        names = [str(each.relative_to(project)) for each in project.rglob("*")]
    for name in names:
        if (project / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(project / name, folder / name)


@dataclass(frozen=True)
class Sides:
    """Its methods raise CannotLoad."""

    layout: Layout
    python: str

    def _records(self, side: str, layout: Layout, job: Json) -> list[Json]:
        with _scratch() as scratch:
            (file := scratch / "job").write_text(json.dumps(job))
            module = f"dagwright.airflow.check.inside.{side}"
            with describing(layout.base, layout, self.python, module, [str(file)]) as records:
                return list(records)

    def of_airflow(self, files: Mapping[str, Json]) -> tuple[Json, dict[str, Json]]:
        """Returns Airflow's variables and connections, and its answer for each DAG."""
        stored, *records = self._records("reference", self.layout, dict(files))
        return stored, _by_dag(records, files)

    def of_a_pod(self, asked: Mapping[str, Json], sources: Sources, *, is_all: bool) -> dict[str, Json]:
        """Returns the answer for each DAG. With `is_all`, no variable or connection is taken from this environment."""
        groups = defaultdict[str, defaultdict[str, Json]](lambda: defaultdict(dict))
        for dag, each in asked.items():
            groups[json.dumps(each["setUp"])][each["file"]][dag] = each
        answers: dict[str, Json] = {}
        for text, files in groups.items():
            with _scratch() as scratch:
                (folder := scratch / "files").mkdir()
                if (set_up := json.loads(text))["fromGit"]:
                    _check_out(self.layout.base, folder)
                write_objects(scratch / "objects", sources)
                environment = {**sources.config_maps.get(ENVIRONMENT, {}), **sources.secrets.get(ENVIRONMENT, {})}
                job = set_up | {
                    "files": files,
                    "original": str(self.layout.base),
                    "unset": [name for name in os.environ if is_all and name.startswith(FROM_THE_ENVIRONMENT)],
                    "environment": environment | {OBJECTS_VARIABLE: str(scratch / "objects")},
                }
                records = json.dumps(self._records("pod", Layout(folder, (folder,)), job))
                # A path into the project means the same file on both sides.
                records = records.replace(json.dumps(str(folder))[1:-1], json.dumps(str(self.layout.base))[1:-1])
                answers |= _by_dag(json.loads(records), files)
        return answers

    def import_error(self, files: Mapping[str, str], modules: list[str]) -> str | None:
        """Returns why the modules of native tasks do not load from the Pipeline's own files."""
        with _scratch() as folder:
            write_files(str(folder), files)
            command = [self.python, "-E", "-B", "-c", _IMPORT, *modules]
            done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        return done.stderr.strip().rpartition("\n")[2] if done.returncode else None
