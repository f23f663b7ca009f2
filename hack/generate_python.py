"""Generates the typed classes of the Python API from the models."""

import subprocess
import sys
import textwrap
import types
from datetime import timedelta
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic.alias_generators import to_pascal

from dagwright.api.dataset import DatasetSpec
from dagwright.api.needs import Need
from dagwright.api.params import Param
from dagwright.api.pipeline import PipelineSpec
from dagwright.api.problems import bare_type
from dagwright.api.repeats import ForEach
from dagwright.api.schedule import Except, Schedule
from dagwright.api.task import GROUP_SETTINGS, KINDS, Callbacks, EnvVar, Task, TaskSettings
from dagwright.api.triggers import DatasetsTrigger, TriggerSpec

_HEAD = '''"""A class for the Pipeline and for each kind of task. {notice}"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from dagwright.authoring.python.graph import BaseDataset, BaseGroup, BasePipeline, Task

# A pod imports this module, perhaps in Python 3.9, and has no use for the types.
if TYPE_CHECKING:
    from collections.abc import Sequence
    from datetime import date, timedelta
    from pathlib import Path
    from typing import Literal, TypedDict, Unpack

    from dagwright.authoring.python.graph import Node, Output

{types}

def _task(kind: str, own: str, fields: Mapping[str, Any]) -> dict[str, Any]:
    """Moves the fields that `own` names under the kind's key, so that `http_timeout` becomes `http.timeout`."""
    body = {{name.removeprefix(f"{{kind}}_"): fields[name] for name in own.split() if name in fields}}
    return {{name: value for name, value in fields.items() if name not in own.split()}} | {{kind: body}}
'''
_SPECIAL: dict[tuple[type[BaseModel], str], str] = {
    (Schedule, "start_date"): "str | date",
    (Schedule, "end_date"): "str | date",
    (TaskSettings, "connections"): "Sequence[str | Output | Mapping[str, str | Output]]",
    (Except, "dates"): "Sequence[str | date]",
    (Need, "dataset"): "str | Dataset",
    (DatasetsTrigger, "all"): "Sequence[str | Dataset]",
    (DatasetsTrigger, "any"): "Sequence[str | Dataset]",
    (TriggerSpec, "poll"): "Mapping[str, Any]",
    (PipelineSpec, "needs"): "Sequence[str | Dataset | NeedFields]",
    (PipelineSpec, "triggers"): "Sequence[TriggerSpecFields | Poll]",
    (PipelineSpec, "files"): "Mapping[str, str] | str | Path",
    (PipelineSpec, "templates"): "Mapping[str, Task | Mapping[str, Any]]",
    **{(Callbacks, event): "Task" for event in Callbacks.model_fields},
}
# Tasks and groups take these fields too, which `defaults` cannot set.
_OWN_FIELDS = {
    "extends": "str",
    "produces": "Sequence[str | Dataset]",
    "teardown": "bool | Node | str | Sequence[Node | str] | TeardownFields",
}
_TEARDOWN = """class TeardownFields(TypedDict, total=False):
    of: Node | str | Sequence[Node | str]
"""
_GROUP = '''class Group(BaseGroup):
    """Run the tasks that are made inside its `with` block as one task, or once for each item of `for_each`."""

    def __init__(self, name: str, /, **fields: Unpack[GroupFields]) -> None:
        super().__init__(name, fields)
'''
_METADATA = {"namespace": "str", "labels": "Mapping[str, str]", "annotations": "Mapping[str, str]"}
_DATASET = '''class Dataset(BaseDataset):
    """Name it in `produces`, `needs` and triggers. If it has fields, it is built as a Dataset too."""

    def __init__(self, name: str, /, **fields: Unpack[DatasetFields]) -> None:
        super().__init__(name, fields)
'''
_POLL = '''class Poll(dict[str, Any]):
    """A trigger that runs a task with no name now and then, and starts a run for each event that it lists."""

    def __init__(self, check: Task, /, *, interval: str | timedelta = "1m", **fields: Unpack[PollFields]) -> None:
        if not isinstance(check, Task) or check.name is not None:
            raise TypeError("Poll takes a task with no name, such as Bash(script=...) or function.check(...)")
        check.fields["interval"] = interval
        super().__init__(fields, poll=check)
'''


class _Module:
    def __init__(self) -> None:
        self.classes: dict[str, str] = {}

    def type_of(self, annotation: Any) -> str:
        origin, arguments = get_origin(annotation), get_args(annotation)
        if origin in (Annotated, Union, types.UnionType):
            return self.type_of(arguments[0])
        if annotation == list[EnvVar]:
            return f"Mapping[str, str | float | Output] | Sequence[{self.type_of(EnvVar)}]"
        if origin is list:
            return f"Sequence[{self.type_of(arguments[0])}]"
        if origin is dict:
            return f"Mapping[str, {self.type_of(arguments[1])}]"
        if origin is Literal:
            return f"Literal{list(arguments)}"
        plain = {timedelta: "str | timedelta", str: "str | Output", Any: "Any", Param: "Any", ForEach: "Any"}
        if annotation in plain or not issubclass(annotation, BaseModel):
            return plain.get(annotation) or annotation.__name__
        name = self.fields_of(
            annotation, "TaskFields" if annotation is TaskSettings else f"{annotation.__name__}Fields"
        )
        return f"{name} | Sequence[str] | timedelta" if annotation is Schedule else name

    def fields_of(self, model: type[BaseModel], name: str, base: str = "TypedDict", **spelt: str | None) -> str:
        lines = [
            f"    {spelt.get(field, field)}: {_SPECIAL.get((model, field)) or self.type_of(info.annotation)}\n"
            for field, info in model.model_fields.items()
            if spelt.get(field, field)
        ]
        self.classes.setdefault(name, f"class {name}({base}, total=False):\n{''.join(lines) or '    pass'}\n")
        return name

    def add_fields(self, name: str, **annotations: str) -> None:
        lines = (f"    {field}: {annotation}\n" for field, annotation in annotations.items())
        self.classes[name] = self.classes[name].rstrip() + "\n" + "".join(lines)

    def add_group(self) -> None:
        left_out = {field: None for field in TaskSettings.model_fields if field not in GROUP_SETTINGS}
        self.fields_of(TaskSettings, "GroupFields", "TypedDict", **left_out)
        self.add_fields("GroupFields", max_active="int", **_OWN_FIELDS)
        self.classes["Group"] = _GROUP

    def add_kind(self, kind: str) -> None:
        model, name = bare_type(Task.model_fields[kind].annotation), to_pascal(kind)
        spelt = {
            field: f"{kind}_{field}" if field in TaskSettings.model_fields else field for field in model.model_fields
        }
        fields = self.fields_of(model, f"{name}Fields", "TaskFields", **spelt)
        self.classes[name] = f'''class {name}(Task):
    """{Task.model_fields[kind].description}"""

    def __init__(self, name: str | None = None, /, **fields: Unpack[{fields}]) -> None:
        super().__init__(name, _task({kind!r}, {" ".join(spelt.values())!r}, fields))
'''.replace(" Write `{}`.", "")


def python_api(notice: str) -> str:
    module = _Module()
    module.classes["TeardownFields"] = _TEARDOWN
    module.add_fields(module.type_of(TaskSettings), remember="str", **_OWN_FIELDS)
    for kind in KINDS:
        if kind != "group":
            module.add_kind(kind)
    module.add_group()
    module.fields_of(PipelineSpec, "PipelineFields", tasks=None, polls_for=None)
    module.add_fields("PipelineFields", **_METADATA)
    module.add_fields(module.fields_of(DatasetSpec, "DatasetFields", updates=None), **_METADATA)
    module.fields_of(TriggerSpec, "PollFields", datasets=None, webhook=None, poll=None)
    for model in (Need, TriggerSpec):
        module.type_of(model)
    module.classes |= {"Dataset": _DATASET, "Poll": _POLL}
    pipeline = '''class Pipeline(BasePipeline):
    """The tasks that are made inside its `with` block belong to it."""

    def __init__(self, name: str, /, **fields: Unpack[PipelineFields]) -> None:
        super().__init__(name, fields)
'''
    fields = [text for name, text in module.classes.items() if name.endswith("Fields")]
    classes = [text for name, text in module.classes.items() if not name.endswith("Fields")]
    head = _HEAD.format(notice=notice, types=textwrap.indent("\n".join(fields), "    "))
    source = "\n".join([head, *classes, pipeline])
    formatter = [sys.executable, "-m", "ruff", "format", "--stdin-filename=kinds.py"]
    return subprocess.run(formatter, input=source, capture_output=True, text=True, check=True).stdout
