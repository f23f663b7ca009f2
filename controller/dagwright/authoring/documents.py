"""Reads YAML files as kubectl does, and records the line of every value."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path as FilePath
from typing import Any, ClassVar

import yaml

from dagwright.api.problems import FieldPath, Problem, follow

_TAG = "tag:yaml.org,2002:"
_MOST_VALUES = 1_000_000
_DEEPEST = 100
_BOOLEANS = {
    spelling: value
    for value, words in ((True, "y yes on true"), (False, "n no off false"))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
}
# These fields take any value, so nothing else would notice that the country NO became false.
_DATA = frozenset({"args", "kwargs", "params", "rows", "documents", "body", "query", "forEach"})
_INTEGER = re.compile(r"[-+]?(0[bB][01_]+|0[oO]?[0-7_]+|0[xX][\da-fA-F_]+|0|[1-9][\d_]*)")
_FLOAT = re.compile(r"[-+]?(\.\d+|\d[\d_]*(\.\d*)?)([eE][-+]?\d+)?")


class _Loader(yaml.CSafeLoader):
    """Leaves plain scalars to `plain_value`, because PyYAML's dates, numbers and booleans are not kubectl's."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {None: [("plain", re.compile(""))]}  # type: ignore[misc]


def plain_value(text: str) -> Any:
    if text in ("", "~", "null", "Null", "NULL"):
        return None
    if text in _BOOLEANS:
        return _BOOLEANS[text]
    if len(text) < 40 and _INTEGER.fullmatch(text):
        digits = text.replace("_", "")
        return int(digits, 8 if re.fullmatch(r"[-+]?0\d+", digits) else 0)
    if _FLOAT.fullmatch(text) and math.isfinite(number := float(text.replace("_", ""))):
        return int(number) if number.is_integer() and abs(number) < 2**63 else number
    return text


class Unreadable(Exception):
    def __init__(self, file: FilePath, line: int, message: str) -> None:
        super().__init__(f"{file}:{line}: error: {message}")


@dataclass
class Document:
    file: FilePath
    data: Any = None
    lines: dict[FieldPath, int] = field(default_factory=dict)
    # A hazard is valid YAML that kubectl would read differently from how it looks.
    hazards: list[Problem] = field(default_factory=list)

    def line_of(self, problem: Problem) -> int:
        path, value = follow(self.data, problem.path)
        line = self.lines[path]
        if problem.near and isinstance(value, str) and "\n" in value and problem.near in value:
            return line + 1 + value[: value.index(problem.near)].count("\n")
        return line


def _must_keep_its_spelling(path: FieldPath, text: str) -> bool:
    is_text = (path[-1] == "value" and path[-3:-2] == ("env",)) or path[-3:-2] == ("container",)
    has_leading_zero = re.fullmatch(r"0\d+", text) is not None and "spec" in path[:1] and "podTemplate" not in path
    is_data = text.lower() not in ("true", "false") and text in _BOOLEANS and not _DATA.isdisjoint(path)
    return is_text or has_leading_zero or is_data


class _Reader:
    def __init__(self, file: FilePath) -> None:
        self.document = Document(file)

    def _fail(self, node: yaml.Node, path: FieldPath, message: str) -> Unreadable:
        return Unreadable(self.document.file, node.start_mark.line + 1, str(Problem(path[:8], message)))

    def read(self, node: yaml.Node, path: FieldPath, marker: yaml.Node) -> Any:
        self.document.lines[path] = marker.start_mark.line + 1
        if len(path) > _DEEPEST or len(self.document.lines) > _MOST_VALUES:
            raise self._fail(node, path, "is nested too deeply, or its anchors expand to too much")
        if isinstance(node, yaml.CollectionNode) and node.flow_style:
            for child in (each[1] if isinstance(each, tuple) else each for each in node.value):
                if child.tag == "plain" and "?" in child.value:
                    raise self._fail(child, path, "kubectl cannot read a ? inside { } or [ ]; put the value in quotes")
        if isinstance(node, yaml.SequenceNode):
            return [self.read(item, (*path, index), item) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            entries = self._entries(node, path, 0)
            return {key: self.read(value, (*path, key), marker) for key, (marker, value) in entries.items()}
        if node.tag == f"{_TAG}str":
            return node.value
        if not node.tag.startswith(("plain", _TAG)):
            raise self._fail(node, path, f"YAML takes {node.tag} for a tag; put the value in quotes")
        value = plain_value(node.value)
        respelt = path and isinstance(value, int | float) and json.dumps(value) != node.value
        if respelt and _must_keep_its_spelling(path, node.value):
            message = f"YAML reads {node.value} as {json.dumps(value)}; put it in quotes"
            self.document.hazards.append(Problem(path, message))
        return value

    def _entries(self, node: yaml.Node, path: FieldPath, depth: int) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        if not isinstance(node, yaml.MappingNode) or depth > 10:
            raise self._fail(node, path, "<< must merge a map, or a list of maps, nested at most ten deep")
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self._fail(key, path, "a value that starts with {{ must be in quotes")
            if key.tag == "plain" and key.value == "<<":
                for source in dict.fromkeys(value.value if isinstance(value, yaml.SequenceNode) else [value]):
                    merged = self._entries(source, path, depth + 1) | merged
                continue
            if key.value in own:
                first = own[key.value][0].start_mark.line + 1
                raise self._fail(key, (*path, key.value), f"duplicate key; it is first set on line {first}")
            if key.tag == "plain" and _BOOLEANS.get(key.value) is not None and key.value not in ("true", "false"):
                message = f"kubectl reads the key {key.value} as {json.dumps(_BOOLEANS[key.value])}; put it in quotes"
                self.document.hazards.append(Problem((*path, key.value), message))
            own[key.value] = key, value
        return merged | own


def _syntax_error(file: FilePath, content: bytes, error: yaml.YAMLError) -> Unreadable:
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        line = error.problem_mark.line
        text = b"".join(content.splitlines()[line : line + 1])
        hint = ""
        if b"\t" in text[: len(text) - len(text.lstrip())]:
            hint = "; indent with spaces, not tabs"
        elif "\u00a0".encode() in b"".join(content.splitlines()[max(0, line - 1) : line + 1]):
            hint = "; there is a no-break space here or on the line before, which YAML does not take for a space"
        elif text.startswith(b"```"):
            hint = "; remove the Markdown fence"
        elif b"{{" in text or "mapping values" in str(error.problem):
            hint = "; a value with {{ or ': ' in it may need quotes"
        return Unreadable(file, line + 1, f"not valid YAML: {error.problem}{hint}")
    line = content.count(b"\n", 0, getattr(error, "position", 0))
    return Unreadable(file, line + 1, f"not UTF-8 text: {getattr(error, 'reason', error)}; save the file as UTF-8")


def read_documents(file: FilePath) -> Iterator[Document]:
    """Yields each document of a YAML file that is not empty. Raises Unreadable."""
    try:
        content = file.read_bytes()
    except OSError as error:
        raise Unreadable(file, 1, str(error.strerror)) from None
    try:
        for root in yaml.compose_all(content, _Loader):
            reader = _Reader(file)
            reader.document.data = reader.read(root, (), root)
            if reader.document.data is not None:
                yield reader.document
    except yaml.YAMLError as error:
        raise _syntax_error(file, content, error) from None
