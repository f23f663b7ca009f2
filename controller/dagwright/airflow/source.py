"""Holds a DAG as Airflow described it, together with what its files reveal."""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

from dagwright.airflow.loading import Layout
from dagwright.api.fields import Json
from dagwright.api.names import digest
from dagwright.authoring.imports import files_of, imports_in, parsed

_QUOTED = r"""["']([^"'\n]+)["']"""
_VARIABLES = re.compile(
    rf"Variable\.get\(\s*(?:key=)?{_QUOTED}|\bvar\.(?:value|json)(?:\.get\(|\[){_QUOTED}|\bvar\.(?:value|json)\.(?!get\()(\w+)"
)
_CONNECTIONS = re.compile(
    rf"(?i)conn(?:ection)?_id[\"']?\s*[:=]\s*{_QUOTED}|(?:get_connection|(?<!Python)Hook|\bconn\.get)\(\s*{_QUOTED}|{{{{[^}}]*\bconn\.(?!get\()(\w+)"
)
_PULLS = re.compile(r"xcom_pull\(((?:[^()]|\([^()]*\))*)\)")
_LITERAL = rf"\\?{_QUOTED}"
_NAMES_ITS_TASKS = re.compile(rf"(^|task_ids\s*=)\s*({_LITERAL}|\[(\s*{_LITERAL}\s*,?)+\s*\])\s*(,|$)")
_MOST_DIGESTS = 100
# A task with such an argument runs the user's own code.
_FOR_CODE = ("callable", "callback", "_hook", "_fn", "_check", "_filter", "_processor")


class NotNative(Exception):
    """Says why a task must run as its own Airflow class."""


def source_of(file: Path) -> str:
    return file.read_text(encoding="utf-8-sig", errors="replace")


def texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from texts_in(each)


def marked(value: Any, kind: str) -> bool:
    return isinstance(value, dict) and value.get("$") == kind


def seconds(value: Any) -> float:
    return float(value["seconds"] if marked(value, "duration") else value or 0)


# One file can make hundreds of DAGs, so what is worked out from its text is kept.
@cache
def _names(pattern: re.Pattern[str], text: str) -> set[str]:
    return {name for found in pattern.findall(text) for name in found if name and "{" not in name}


@cache
def _search(pattern: str, text: str) -> str | None:
    return found[0] if (found := re.search(pattern, text)) else None


@cache
def _words(text: str) -> set[str]:
    return {"True", "False", "None", *re.findall(r"\w+", text)}


@cache
def _pulls(text: str) -> list[str]:
    return _PULLS.findall(text)


@cache
def _digest(file: Path) -> str:
    return digest(file.read_bytes().replace(b"\r\n", b"\n"))


def _quoted_in(calls: list[str]) -> set[str]:
    return {name.rstrip("\\") for call in calls for name in re.findall(_QUOTED, call)}


_joined = cache("\n".join)


@cache
def _modules(dag_file: Path, ran: tuple[str, ...], layout: Layout) -> dict[Path, str]:
    found = [dag_file, *(file for file in map(Path, ran) if file != dag_file and file.is_file())]
    for file in found:
        home = next((folder for folder in layout.folders if file.is_relative_to(folder)), file.parent)
        for name in imports_in(parsed(file), ".".join(file.relative_to(home).parts[:-1])):
            for folder in () if name.partition(".")[0] in (*sys.stdlib_module_names, "airflow") else layout.folders:
                found += (each for each in list(files_of(name, folder)) if each not in found)
    return {file: source_of(file) for file in found}


@dataclass
class Source:
    dag: Json
    file: Path
    # This is what the file read while it was loaded.
    read: Json
    layout: Layout

    @cached_property
    def tasks(self) -> dict[str, Json]:
        return {task["id"]: task for task in self.dag["tasks"]}

    @cached_property
    def ancestors(self) -> dict[str, set[str]]:
        """Maps each task to all the tasks upstream of it. Parents come before their children."""
        found: dict[str, set[str]] = {}
        for name in TopologicalSorter({name: task["upstream"] for name, task in self.tasks.items()}).static_order():
            found[name] = {each for parent in self.tasks[name]["upstream"] for each in (parent, *found[parent])}
        return found

    @cached_property
    def children(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {name: [] for name in self.tasks}
        for name, task in self.tasks.items():
            for parent in task["upstream"]:
                found[parent].append(name)
        return found

    @cached_property
    def has_weights(self) -> bool:
        return any(task["fields"].get("priority_weight", 1) != 1 for task in self.dag["tasks"])

    @property
    def modules(self) -> dict[Path, str]:
        """Returns the DAG's file, the user's modules that loading it ran, and those that their imports reach."""
        return _modules(self.file, tuple(self.read["ran"]), self.layout)

    @cached_property
    def code(self) -> str:
        return _joined(tuple(self.modules.values()))

    @cached_property
    def used_files(self) -> set[Path]:
        """Returns what is known to be needed: the modules, what they opened, and the folders of templates."""
        searched = (self.layout.base / each for each in self.dag["fields"].get("template_searchpath", ()))
        opened = (Path(each) for each in self.read["files"] if not re.search(r"__pycache__|\.airflowignore$", each))
        return {each for each in (*self.modules, *opened, *searched) if each != self.layout.base and each.exists()}

    @property
    def digests(self) -> dict[str, str]:
        """Returns a digest of each of the first modules, by which `cut-over` tells that the DAG has changed since."""
        own = [file for file in self.modules if file.is_relative_to(self.layout.base)][:_MOST_DIGESTS]
        return {self.layout.name_of(file): _digest(file) for file in own}

    def is_written(self, value: Any) -> bool:
        """Tells whether each word of a value stands in the DAG's code, so that none can be a variable's."""
        return set(re.findall(r"\w+", str(value))) <= _words(self.code)

    def mentions(self, pattern: str) -> str | None:
        """Returns the first match in the DAG's code or templates."""
        return _search(pattern, self.code) or _search(pattern, self._templates)

    @cached_property
    def _texts(self) -> dict[str, list[str]]:
        return {name: [*texts_in(task["fields"])] for name, task in self.tasks.items()}

    @cached_property
    def _templates(self) -> str:
        return "\n".join(text for texts in self._texts.values() for text in texts if "{{" in text or "{%" in text)

    def _names(self, pattern: re.Pattern[str]) -> set[str]:
        return {*_names(pattern, self.code), *_names(pattern, self._templates)}

    @cached_property
    def variables(self) -> set[str]:
        """Returns the variables that the DAG is seen to read."""
        return self._names(_VARIABLES) | set(self.read["variables"])

    @cached_property
    def connections(self) -> set[str]:
        """Returns the connections that the DAG is seen to use."""
        given = (
            value for task in self.dag["tasks"] for name, value in task["fields"].items() if name.endswith("conn_id")
        )
        own = {value for value in given if isinstance(value, str) and value and "{" not in value}
        return (own | self._names(_CONNECTIONS) | set(self.read["connections"])) - {"fs_default", "kubernetes_default"}

    @cached_property
    def pulls(self) -> list[str]:
        """Returns the arguments of each call of xcom_pull."""
        return [*_pulls(self.code), *_pulls(self._templates)]

    @cached_property
    def pulled(self) -> set[str] | None:
        """Returns the tasks that calls of xcom_pull name, or None if a call may pull from any task."""
        if not all(map(_NAMES_ITS_TASKS.search, self.pulls)) or self.mentions(r"xcom_pull\b(?!\()"):
            return None
        return _quoted_in(self.pulls)

    def _runs_own_code(self, task: Json) -> bool:
        has_code = any(value and field.endswith(_FOR_CODE) for field, value in task["fields"].items())
        return bool("." in task["class"] or has_code or self.dag["fields"].get("user_defined_macros"))

    def xcoms_for(self, name: str) -> set[str]:
        """Returns the upstream tasks whose XComs this task may read."""
        task, above = self.tasks[name], self.ancestors[name]
        if not above:
            return set()
        texts, runs_own_code = self._texts[name], self._runs_own_code(task)
        named = {each for text in texts for each in (text, *re.split(r"""\\?["']""", text))}
        if any(re.search(r"{%-? *(include|import|from|extends)\b", text) for text in texts):
            named |= above
        elif runs_own_code or any("xcom_pull" in text for text in texts):
            named |= above if self.pulled is None else self.pulled if runs_own_code else set()
        if task["mapped_groups"]:
            named |= {each for each in above if "SkipMixin" in self.tasks[each]["bases"]}
        return (set(task["xcoms"]) | named | set(self.distant_setups(name))) & above

    def xcoms_beside(self, name: str) -> set[str]:
        """Returns the tasks that this one may pull from by name, although it does not wait for them."""
        calls = [call for text in self._texts[name] if "xcom_pull" in text for call in _pulls(text)]
        calls += _pulls(self.code) if self._runs_own_code(self.tasks[name]) else ()
        others = _quoted_in(calls) & self.tasks.keys() - self.ancestors[name] - {name}
        return {each for each in others if name not in self.ancestors[each]}

    @cached_property
    def read_by_others(self) -> set[str]:
        return {source for name in self.tasks for source in self.xcoms_for(name) | self.xcoms_beside(name)}

    @cached_property
    def _setups(self) -> set[str]:
        return {name for name, task in self.tasks.items() if task["fields"].get("is_setup")}

    def distant_setups(self, name: str) -> list[str]:
        """Returns the setups that must have succeeded for this task to run, beyond what its edges see to."""
        fields, above = self.tasks[name]["fields"], self.ancestors[name]
        if not self._setups or fields.get("is_teardown") or fields.get("trigger_rule") == "always":
            return []
        found = []
        for setup in sorted(self._setups & above - set(self.tasks[name]["upstream"])):
            teardowns = [each for each in self.children[setup] if self.tasks[each]["fields"].get("is_teardown")]
            between = (each for each in (name, *above) if setup in self.ancestors[each])
            is_lenient = any(self.tasks[each]["fields"].get("trigger_rule") != "all_success" for each in between)
            found += [setup] * (
                is_lenient and (not teardowns or any(name in self.ancestors[each] for each in teardowns))
            )
        return found
