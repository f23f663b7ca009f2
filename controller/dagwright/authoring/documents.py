"""Reads YAML files as kubectl does, and records the line of every value."""

import json
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path as FilePath
from typing import Any

import yaml

from dagwright.api import limits
from dagwright.api.problems import MOST_PROBLEMS, TOO_DEEP, FieldPath, Problem, follow
from dagwright.engine import effort

_TAG = "tag:yaml.org,2002:"
_MOST_VALUES = 1_000_000
_CHARACTERS_PER_VALUE = 16
_LONG_TEXT = 64
_STEPS_AT_ONCE = 100
# `<<` adds levels that are not there once it has merged them.
_DEEPEST_AS_WRITTEN = 3 * limits.NESTING
_TAGS = {yaml.SequenceNode: f"{_TAG}seq", yaml.MappingNode: f"{_TAG}map", yaml.ScalarNode: f"{_TAG}str"}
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
    """Stops at a document that is too deep or too large while it is being read. PyYAML would crash on the first."""

    def __init__(self, file: FilePath, content: bytes) -> None:
        super().__init__(content)
        self._file, self._depth, self._unspent = file, 0, 0

    def resolve(self, kind: type[yaml.Node], value: Any, implicit: Any) -> str:
        """Leaves plain scalars to `plain_value`, because PyYAML's dates, numbers and booleans are not kubectl's."""
        return "plain" if kind is yaml.ScalarNode and implicit[0] else _TAGS[kind]

    def descend_resolver(self, parent: Any, index: Any) -> None:
        self._depth += 1
        # libyaml looks at each open bracket again for each value.
        self._unspent += 2 + self._depth // 64
        # Spending for each value would slow the reading down.
        if self._unspent > _STEPS_AT_ONCE:
            effort.spend(self._unspent)
            self._unspent = 0
        if self._depth > _DEEPEST_AS_WRITTEN:
            raise Unreadable(self._file, parent.start_mark.line + 1, f"the document {TOO_DEEP}")

    def ascend_resolver(self) -> None:
        self._depth -= 1


def plain_value(text: str) -> Any:
    if text in ("", "~", "null", "Null", "NULL"):
        return None
    if text in _BOOLEANS:
        return _BOOLEANS[text]
    if not (text[0].isdecimal() or text[0] in "+-."):
        return text
    if len(text) < 19 and text.isascii() and text.isdecimal() and text[0] != "0":
        return int(text)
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
    data: Any
    # This gives the line of a path that the data has.
    line_at: Callable[[FieldPath], int]
    # A hazard is valid YAML that kubectl would read differently from how it looks.
    hazards: list[Problem] = field(default_factory=list)

    def line_of(self, problem: Problem) -> int:
        path, value = follow(self.data, problem.path)
        line = self.line_at(path)
        if problem.near and isinstance(value, str) and "\n" in value and problem.near in value:
            return line + 1 + value[: value.index(problem.near)].count("\n")
        return line

    def resources(self) -> Iterator["Document"]:
        """Yields the items of a List, as `kubectl get` prints one, and otherwise the document itself."""
        data = self.data
        if not (isinstance(data, dict) and data.get("kind") == "List" and isinstance(data.get("items"), list)):
            yield self
            return
        hazards: dict[FieldPath, list[Problem]] = {}
        for hazard in self.hazards:
            hazards.setdefault(hazard.path[:2], []).append(replace(hazard, path=hazard.path[2:]))
        for index, item in enumerate(data["items"]):
            at = ("items", index)
            yield Document(self.file, item, partial(self._line_below, at), hazards.get(at, []))

    def _line_below(self, at: FieldPath, path: FieldPath) -> int:
        return self.line_at((*at, *path))


def _must_keep_its_spelling(path: FieldPath, text: str) -> bool:
    is_text = (path[-1] == "value" and path[-3:-2] == ("env",)) or path[-3:-2] == ("container",)
    is_in_spec = "spec" in (path[2:3] if path[0] == "items" else path[:1])
    has_leading_zero = re.fullmatch(r"0\d+", text) is not None and is_in_spec and "podTemplate" not in path
    is_data = text.lower() not in ("true", "false") and text in _BOOLEANS and not _DATA.isdisjoint(path)
    return is_text or has_leading_zero or is_data


class _Reader:
    def __init__(self, file: FilePath, size: int) -> None:
        self._file, self._room = file, _MOST_VALUES + size // _CHARACTERS_PER_VALUE
        self._hazards: list[Problem] = []
        # These are the lines of the entries of each list and map, by its identity.
        self._lines: dict[int, Any] = {}

    def _fail(self, node: yaml.Node, path: FieldPath, message: str) -> Unreadable:
        return Unreadable(self._file, node.start_mark.line + 1, str(Problem(path[:8], message)))

    def _note(self, hazard: Problem) -> None:
        if len(self._hazards) < MOST_PROBLEMS:
            self._hazards.append(hazard)

    def _count(self, node: yaml.Node, path: FieldPath, values: int) -> None:
        self._room -= values
        if self._room < 0:
            message = f"has more than {_MOST_VALUES:,} values once its anchors are expanded, which is the limit"
            raise self._fail(node, path, message)
        effort.spend(2 * values)

    def document(self, root: yaml.Node) -> Document:
        data, first, lines = self._read(root, ()), root.start_mark.line, self._lines

        def line_at(path: FieldPath) -> int:
            return 1 + int(lines[id(follow(data, path[:-1])[1])][path[-1]] if path else first)

        return Document(self._file, data, line_at, self._hazards)

    def _read(self, node: yaml.Node, path: FieldPath) -> Any:
        if isinstance(node, yaml.ScalarNode):
            return self._scalar(node, path)
        if len(path) >= limits.NESTING:
            raise self._fail(node, path[:4], TOO_DEEP)
        self._count(node, path, 1 + len(node.value))
        if isinstance(node, yaml.CollectionNode) and node.flow_style:
            for child in dict.fromkeys(each[1] if isinstance(each, tuple) else each for each in node.value):
                if child.tag == "plain" and "?" in child.value:
                    raise self._fail(child, path, "kubectl cannot read a ? inside { } or [ ]; put the value in quotes")
        if isinstance(node, yaml.SequenceNode):
            items = [self._read(item, (*path, index)) for index, item in enumerate(node.value)]
            self._lines[id(items)] = [item.start_mark.line for item in node.value]
            return items
        entries = self._entries(node, path, 0)
        values = {key: self._read(value, (*path, key)) for key, (_, value) in entries.items()}
        self._lines[id(values)] = {key: marker.start_mark.line for key, (marker, _) in entries.items()}
        return values

    def _scalar(self, node: yaml.ScalarNode, path: FieldPath) -> Any:
        if len(text := node.value) > _LONG_TEXT:
            self._count(node, path, len(text) // _CHARACTERS_PER_VALUE)
        if node.tag == _TAGS[yaml.ScalarNode]:
            return text
        if not node.tag.startswith(("plain", _TAG)):
            raise self._fail(node, path, f"YAML takes {node.tag} for a tag; put the value in quotes")
        value = plain_value(text)
        if path and isinstance(value, (int, float)) and str(value).lower() != text:
            effort.spend(3 + len(path) // 16)
            if _must_keep_its_spelling(path, text):
                self._note(Problem(path, f"YAML reads {text} as {json.dumps(value)}; put it in quotes"))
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
                    self._count(source, path, 1 + len(source.value) // 2 + len(merged) // 16)
                continue
            if len(key.value) > _LONG_TEXT:
                self._count(key, path, len(key.value) // _CHARACTERS_PER_VALUE)
            if key.value in own:
                first = own[key.value][0].start_mark.line + 1
                raise self._fail(key, (*path, key.value), f"duplicate key; it is first set on line {first}")
            if key.tag == "plain" and _BOOLEANS.get(key.value) is not None and key.value not in ("true", "false"):
                message = f"kubectl reads the key {key.value} as {json.dumps(_BOOLEANS[key.value])}; put it in quotes"
                self._note(Problem((*path, key.value), message))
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


def content_of(file: FilePath) -> bytes:
    """Raises Unreadable."""
    try:
        return file.read_bytes()
    except OSError as error:
        raise Unreadable(file, 1, str(error.strerror)) from None


def read_documents(file: FilePath, content: bytes) -> Iterator[Document]:
    """Yields each resource or other document of a YAML file that is not empty. Raises Unreadable."""
    loader = _Loader(file, content)
    try:
        while loader.check_node() and (root := loader.get_node()):
            effort.spend(5)
            if (document := _Reader(file, len(content)).document(root)).data is not None:
                yield from document.resources()
    except yaml.YAMLError as error:
        raise _syntax_error(file, content, error) from None
