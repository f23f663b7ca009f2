"""Decides which files make up the project that tasks get, and writes them once, as ConfigMaps."""

import base64
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from dagwright.airflow.loading import Layout
from dagwright.airflow.secrets import Secrets
from dagwright.airflow.source import Source
from dagwright.api import limits, names
from dagwright.api.code import Git
from dagwright.api.fields import Json, compact_json
from dagwright.api.problems import Invalid, parse
from dagwright.authoring.project.ignoring import CannotShip
from dagwright.authoring.project.sifting import IGNORED, PRIVATE, Sieve, may_hold_a_password
from dagwright.runner.airflow.names import DAG_ID
from dagwright.runner.airflow.project import PATHS, PIECE
from dagwright.runner.protocol import BINARY_SUFFIX

LABEL = f"{names.GROUP}/airflow-project"
# A project up to this size is written as text that people can read.
_READABLE_BYTES = 700 * limits.KIB
_PIECE_CHARACTERS = 900 * limits.KIB
_MOST_BYTES, _MOST_PIECES = 100 * limits.MIB, 10
_USE_GIT = "have tasks fetch it with --git URL"
# These lie beside the DAG folder where that is in Airflow's home, and are no part of a project.
_OF_AIRFLOW = re.compile(r"logs|airflow(\.cfg|\.db.*)?|webserver_config\.py|.*\.pid|.*passwords?\..*")
_MAY_HOLD_A_PASSWORD = "may hold a password, and no code names it"


@dataclass
class Project:
    config_maps: list[Json] = field(default_factory=list)
    # This is `spec.code`, if tasks get the project from Git.
    code: Json | None = None
    # This maps what was left out, and may be missed, to the reason.
    left_out: dict[Path, str] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return [each["metadata"]["name"] for each in self.config_maps]


def _tops(layout: Layout, used: Iterable[Path], words: set[str]) -> list[Path]:
    """Returns the files and folders of the project's root that tasks may need."""
    if layout.base == layout.folders[0]:
        found = {*layout.base.iterdir()}
    else:
        found = {*layout.folders[:-1], *(each for each in layout.base.iterdir() if each.name in {*words, "include"})}
        found |= {layout.base / file.relative_to(layout.base).parts[0] for file in used}
    return sorted(each for each in found if not _OF_AIRFLOW.fullmatch(each.name))


def _may_hold_a_password(file: Path) -> bool:
    has_such_a_column = file.suffix in (".csv", ".tsv") and b"passw" in file.read_bytes().partition(b"\n")[0].lower()
    # A secrets backend reads such a file.
    is_a_store = re.fullmatch(r"(.*[-_.])?(variables|connections)\.(json|ya?ml)", file.name) is not None
    return has_such_a_column or is_a_store or may_hold_a_password(file)


def _text_of(file: Path, name: str, secrets: Secrets) -> Iterator[tuple[str, str]]:
    content = file.read_bytes()
    try:
        text = content.decode()
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        yield name + BINARY_SUFFIX, base64.b64encode(content).decode()
    elif f"{DAG_ID}:" not in text:  # An earlier import's output is no part of the project.
        yield name, secrets.taken_out(name, text)


def _config_maps(files: dict[str, str]) -> list[Json]:
    whole = compact_json(files).encode()
    if len(whole) + 100 * len(files) <= _READABLE_BYTES:
        keys = {
            f"{n}-{re.sub(r'[^-.A-Za-z0-9]', '_', path)[-60:]}".replace("..", "."): path for n, path in enumerate(files)
        }
        parts = [{PATHS: compact_json(keys)} | {key: files[path] for key, path in keys.items()}]
    else:
        packed = base64.b64encode(zlib.compress(whole)).decode()
        parts = [{PIECE: packed[at : at + _PIECE_CHARACTERS]} for at in range(0, len(packed), _PIECE_CHARACTERS)]
    if len(parts) > _MOST_PIECES:
        raise CannotShip(f"the project is too large for {_MOST_PIECES} ConfigMaps; {_USE_GIT}")
    # A run that is under way or is cleared still needs its version, so GitOps tools must not prune it.
    keep = {
        "argocd.argoproj.io/sync-options": "Prune=false,ServerSideApply=true",
        "kustomize.toolkit.fluxcd.io/prune": "disabled",
    }
    stem, marks = f"airflow-project-{names.digest(whole)}", {"labels": {LABEL: "true"}, "annotations": keep}
    return [
        {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": f"{stem}-{n}"} | marks,
            "immutable": True,
            "data": part,
        }
        for n, part in enumerate(parts)
    ]


def gathered(sources: Sequence[Source], layout: Layout, secrets: Secrets) -> Project:
    """Returns the project as ConfigMaps, with its secrets taken out. Raises CannotShip."""
    used = {file for source in sources for file in source.used_files if file.is_relative_to(layout.base)}
    words = {word for code in {source.code for source in sources} for word in re.findall(r"[-\w.]+", code)}
    sieve, tops = Sieve(layout.base, layout.folders[0]), _tops(layout, used, words)
    refused = sieve.refusals(tops)
    files = [each for each in tops if each not in refused and each.is_file()]
    for folder in (each for each in tops if each not in refused and each.is_dir()):
        found, why_not = sieve.walk(folder)
        files, refused = files + found, refused | why_not
    if sum(file.stat().st_size for file in files) > _MOST_BYTES:
        raise CannotShip(f"the project's files come to over {_MOST_BYTES // limits.MIB} MiB; {_USE_GIT}")
    unnamed = (each for each in files if each.suffix != ".py" and each not in used and each.name not in words)
    refused |= dict.fromkeys(filter(_may_hold_a_password, unnamed), _MAY_HOLD_A_PASSWORD)
    refused |= {file: PRIVATE for file in files if re.search("pgpass|netrc", file.name)}
    texts = dict(
        e for file in sorted(files) if file not in refused for e in _text_of(file, layout.name_of(file), secrets)
    )
    missed = (PRIVATE, IGNORED, _MAY_HOLD_A_PASSWORD)
    left_out = {
        path: why
        for path, why in refused.items()
        if why in missed or (path.name in words and path.is_file()) or any(f.is_relative_to(path) for f in used)
    }
    return Project(_config_maps(texts), None, left_out)


def git_for(layout: Layout, url: str, ref: str | None, connection: str | None) -> Json:
    """Returns `spec.code.git` for the checkout that holds the project. Raises CannotShip."""
    top = next((each for each in (layout.base, *layout.base.parents) if (each / ".git").exists()), None)
    if top is None:
        raise CannotShip(f"--git needs a checkout, to tell which folder of it tasks get; {layout.base} is in none")
    given = {"url": url, "ref": ref, "path": "/".join(layout.base.relative_to(top).parts), "connection": connection}
    git = {key: value for key, value in given.items() if value}
    try:
        parse(Git, git, at=("--git",))
    except Invalid as invalid:
        raise CannotShip(str(invalid)) from None
    return git
