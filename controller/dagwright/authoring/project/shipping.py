"""Turns a project's files into the text of `spec.files`."""

import ast
import base64
import io
import os
import re
import tokenize
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from dagwright.api import limits
from dagwright.authoring.project.gathering import Gathered
from dagwright.authoring.project.ignoring import CannotShip
from dagwright.authoring.project.layout import Layout
from dagwright.authoring.project.sifting import OUTSIDE, PRIVATE, Sieve
from dagwright.runner.protocol import BINARY_SUFFIX

_NOT_TEXT = re.compile("[\0-\x08\x0e-\x1a\x1c-\x1f]")
_LARGEST_NAMED = 3


@dataclass
class Shipment:
    files: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def _shown(path: Path, layout: Layout) -> str:
    return os.path.relpath(path, layout.file.parent) if layout.holds(path) else str(path)


def _check_size(files: Collection[Path], layout: Layout) -> None:
    sizes = {file: file.stat().st_size for file in files}
    if (total := sum(sizes.values())) > limits.DEFINITION_BYTES:
        largest = sorted(sizes, key=lambda file: (-sizes[file], file))[:_LARGEST_NAMED]
        named = ", ".join(f"{_shown(file, layout)} ({sizes[file] // limits.KIB:,} KiB)" for file in largest)
        raise CannotShip(
            f"the files come to {total // limits.KIB:,} KiB, and the limit is {limits.DEFINITION_BYTES // limits.KIB} "
            f"KiB; the largest are {named}. Use code= or build --git, or have Git ignore what no task needs"
        )


def _without_trailing_spaces(source: str) -> str:
    """Strips trailing spaces, unless one is inside a string. With them, YAML would write the file as one long line."""
    tidy = re.sub(r"(?m)(?<![ \t])[ \t]+$", "", source)
    try:
        return tidy if tidy == source or ast.dump(ast.parse(tidy)) == ast.dump(ast.parse(source)) else source
    except SyntaxError:
        return source


def _as_text(file: Path) -> str | None:
    """Returns code with plain line ends, and data exactly as it is. Returns None for what is not UTF-8 text."""
    content = file.read_bytes()
    try:
        if file.suffix == ".py" and tokenize.detect_encoding(io.BytesIO(content).readline)[0].startswith("utf-8"):
            return _without_trailing_spaces(file.read_text(encoding="utf-8-sig"))
        return None if _NOT_TEXT.search(text := content.decode()) else text
    except (ValueError, SyntaxError):
        return None


def folder_files(folder: Path, layout: Layout) -> Shipment:
    """Returns the files of the folder that `files=` names. Raises CannotShip."""
    if not folder.is_dir():
        raise CannotShip(f"files: there is no folder {folder}")
    folder = folder.resolve()
    found, refused = Sieve(layout.roots[-1] if layout.holds(folder) else folder, folder).walk(folder)
    _check_size(found, layout)
    shipment = Shipment()
    for path, why in refused.items():
        if why == OUTSIDE:
            raise CannotShip(f"files: {_shown(path, layout)} is a link to a file that {why}; copy the file in")
        if why == PRIVATE:
            shipment.warnings.append(f"{_shown(path, layout)} is left out, as it {why}")
    for file in found:
        try:
            shipment.files[file.relative_to(folder).as_posix()] = file.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            raise CannotShip(f"files: {file} is not UTF-8 text; put it in an image") from None
    return shipment


def code_files(gathered: Gathered, layout: Layout, given: Mapping[str, str], *, has_images: bool) -> Shipment:
    """Returns the files that the tasks' functions need, beyond those that `files=` gave. Raises CannotShip."""
    base, shipment = gathered.base, Shipment()
    for path, why in sorted(gathered.missing.items()):
        if why == OUTSIDE and has_images:
            shipment.warnings.append(f"{path} {why}, so the tasks' image must have it")
        elif why == OUTSIDE:
            raise CannotShip(
                f"the code needs {path}, which {why} {layout.roots[-1]}; move it in, put a pyproject.toml in a folder "
                "above both, or give the tasks an image that has it"
            )
        elif os.path.relpath(path, base) not in given:
            remedy = (
                ""
                if ";" in why
                else "; a manifest cannot hold it. Pass secrets as a connection, and commit other files"
            )
            raise CannotShip(f"the code needs {_shown(path, layout)}, which {why}{remedy}")
    for path, why in sorted(gathered.warnings().items()):
        shipment.warnings += [f"{_shown(path, layout)} is left out, as it {why}"] * (
            os.path.relpath(path, base) not in given
        )
    _check_size(gathered.files, layout)
    for file in gathered.files:
        name, text = file.relative_to(base).as_posix(), _as_text(file)
        if name in given:
            if given[name] not in (text, file.read_text(encoding="utf-8-sig", errors="replace")):
                raise CannotShip(f"files has {name}, and the code needs another file by that name; rename one")
        elif text is None:
            shipment.files[name + BINARY_SUFFIX] = base64.encodebytes(file.read_bytes()).decode()
        else:
            shipment.files[name] = text
    return shipment
