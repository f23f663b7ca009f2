"""Finds the variables of the environment that a project's files name."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from dagwright.airflow.loading import Layout
from dagwright.api.fields import Json

_SUFFIXES = re.compile(r"\.(py|(ba|z|k)?sh|[sh]ql|ya?ml|json|toml|ini|conf|j2|jinja2?|te?m?pl|template|html)")
_NOT_THE_PROJECTS = ("site-packages", "dist-packages", "node_modules", "__pycache__", "webserver_config.py")
_MOST_BYTES = 4_000_000
_LOOKED_UP = re.compile(r"""(?:\benviron(?:\.get\(|\[)|\b(?:getenv|env_var)\()\s*["'](\w+)["']""")
_MENTIONED = re.compile(r"""(?:["']|\$\{?|\bprintenv +|\benviron\.)([A-Z][A-Z\d_]+)\b""")


def _holds_libraries(names: list[str]) -> bool:
    return any(name in ("pyvenv.cfg", "conda-meta") or name.endswith(".dist-info") for name in names)


def _files(folders: Mapping[str, str], python_path: str) -> Iterator[Path]:
    dags, logs = Path(folders["dags"]), Path(folders["logs"])
    base, own = Layout.of(dags).base if dags.is_dir() else dags, (dags, Path(folders["plugins"]))
    others = [Path(folders["home"], "config"), *map(Path, filter(None, python_path.split(os.pathsep)))]
    seen = {logs.resolve(), (base / "logs").resolve(), Path("/")}
    for root in (*own, base, *others):
        for above, below, names in os.walk(root, followlinks=True):
            is_library = Path(above) not in (*own, base) and _holds_libraries([*below, *names])
            if (real := Path(above).resolve()) in seen or is_library:
                below.clear()
                continue
            seen.add(real)
            below[:], names[:] = (
                [name for name in each if name not in _NOT_THE_PROJECTS and not name.startswith(".")]
                for each in (below, names)
            )
            yield from (Path(above, name) for name in names)


def _text_of(file: Path) -> str:
    """Returns nothing for a file that is neither code nor a template. Raises OSError."""
    if (file.suffix and not _SUFFIXES.fullmatch(file.suffix)) or not file.is_file():
        return ""
    with file.open(errors="replace") as opened:
        is_wanted = file.suffix or opened.read(2) == "#!"
        return opened.read(_MOST_BYTES) if is_wanted else ""


def names_in_project(folders: Mapping[str, str], python_path: str) -> Json:
    """Lists the names that are surely looked up, all that may be, and the files that could not be read."""
    looked_up, mentioned, unread = set[str](), set[str](), list[str]()
    for file in _files(folders, python_path):
        try:
            text = _text_of(file)
        except OSError:
            unread.append(str(file))
        else:
            looked_up.update(_LOOKED_UP.findall(text))
            mentioned.update(_MENTIONED.findall(text))
    return {"looked_up": sorted(looked_up), "mentioned": sorted(mentioned | looked_up), "unread": unread}
