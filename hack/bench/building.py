"""`dagwright build` on Python projects, small and large."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from dagwright.api import limits
from dagwright.kube.client import Client
from hack.bench.support import timed

_FILES, _MODULES, _OTHER_FILES = 200, 100, 5000
_MODULE = "".join(f"def step_{n}(rows):\n    return [row + {n} for row in rows if row % 7]\n\n\n" for n in range(20))
_PIPELINE = """
from dagwright import Bash, Pipeline, task
from shop import part_PART


@task
def load(rows):
    return part_PART.step_1(rows)


with Pipeline("pipeline-NUMBER", schedule="@daily"):
    rows = [1, 2, 3]
    for _ in range(COUNT - 1):
        rows = load(rows)
    rows >> Bash("report", script="true")
"""


def _project(folder: Path, files: int, tasks: int, other_files: int = 0) -> Path:
    """Writes a Git checkout whose pipelines share a package, among files that none of them needs."""
    texts = {"pyproject.toml": '[project]\nname = "shop"\n', "shop/__init__.py": ""}
    texts |= {f"shop/part_{number}.py": _MODULE for number in range(_MODULES)}
    texts |= {f"notes/{number // 100}/{number}.md": "Text.\n" for number in range(other_files)}
    for number in range(files):
        source = _PIPELINE.replace("PART", str(number % _MODULES)).replace("NUMBER", str(number))
        texts[f"pipelines/pipeline_{number}.py"] = source.replace("COUNT", str(tasks))
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    subprocess.run(["git", "init", "--quiet", folder], check=True)
    return folder


def _time_builds(folder: Path) -> None:
    build = "-m", "dagwright", "build"
    timed("build dags/python", *build, shutil.copytree("dags/python", folder / "small"))
    timed(f"build, one file and {_MODULES} modules", *build, _project(folder / "one", 1, 10))
    timed(
        f"build, {_FILES} such files among {_OTHER_FILES:,}",
        *build,
        _project(folder / "many", _FILES, 10, _OTHER_FILES),
    )
    timed("build --check, the same", *build, folder / "many", "--check")
    timed(
        f"build, one pipeline of {limits.TASKS // 2:,} tasks", *build, _project(folder / "long", 1, limits.TASKS // 2)
    )


async def measure(_: Client) -> None:
    with tempfile.TemporaryDirectory() as folder:
        _time_builds(Path(folder))
