"""Builds YAML files from Pipelines that are written in Python."""

import difflib
from collections.abc import Container
from pathlib import Path

from dagwright.authoring.bundle import Bundle
from dagwright.authoring.writing import BUILT_HEADER, is_built, text_in, to_yaml

_WITH_GIT = ", with --git"


def built(bundle: Bundle, source: Path, output: Path | None, *, git: bool) -> dict[Path, str]:
    root, documents = source if source.is_dir() else source.parent, dict[Path, list[str]]()
    for document in bundle.documents:
        documents.setdefault(document.file, []).append(to_yaml(document.data))
    wanted = {}
    for file, texts in documents.items():
        header = f"{BUILT_HEADER}{file.name}{_WITH_GIT * git}; edit that.\n"
        wanted[(output or root) / file.relative_to(root).with_suffix(".yaml")] = header + "---\n".join(texts)
    return wanted


def stale(source: Path, output: Path | None, wanted: Container[Path]) -> list[Path]:
    """Returns the files that an earlier build made and this one would not."""
    if source.is_dir():
        found = sorted((output or source).rglob("*.yaml"))
    else:
        found = [(output or source.parent) / source.with_suffix(".yaml").name]
    return [file for file in found if file not in wanted and is_built(text_in(file))]


def difference(file: Path, text: str) -> str:
    """Returns the diff from the file to the text. Raises FileExistsError if someone wrote the file by hand."""
    if (old := text_in(file)) and not is_built(old):
        raise FileExistsError(file)
    return "".join(difflib.unified_diff(old.splitlines(True), text.splitlines(True), str(file), "built"))


def refers_to_git(file: Path) -> bool:
    return f"{_WITH_GIT};" in text_in(file).partition("\n")[0]
