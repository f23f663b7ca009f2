"""The typed classes of the Python API, from the models."""

import subprocess
import sys
import types
from datetime import timedelta
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic.alias_generators import to_pascal

from dagwright.api.params import Param
from dagwright.api.pipeline import PipelineSpec
from dagwright.api.problems import bare_type
from dagwright.api.repeats import ForEach
from dagwright.api.schedule import Schedule
from dagwright.api.task import KINDS, Callbacks, EnvVar, Task, TaskSettings

_HEAD = '''"""A class for the Pipeline and for each kind of task. {notice}"""

from collections.abc import Mapping, Sequence
from datetime import date, timedelta
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack

from dagwright.authoring.python.graph import BasePipeline, Output, Task

def _task(kind: str, own: str, fields: Mapping[str, Any]) -> dict[str, Any]:
    """`own` names the kind's fields. One that a task has too is written with the kind's name before it."""
    body = {{name.removeprefix(f"{{kind}}_"): fields[name] for name in own.split() if name in fields}}
    return {{name: value for name, value in fields.items() if name not in own.split()}} | {{kind: body}}
'''
_SPECIAL: dict[tuple[type[BaseModel], str], str] = {
    (Schedule, "start_date"): "str | date",
    (Schedule, "end_date"): "str | date",
    (PipelineSpec, "files"): "Mapping[str, str] | str | Path",
    (PipelineSpec, "templates"): "Mapping[str, Task | Mapping[str, Any]]",
    **{(Callbacks, event): "Task" for event in Callbacks.model_fields},
}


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
        return f"{name} | str | timedelta" if annotation is Schedule else name

    def fields_of(self, model: type[BaseModel], name: str, base: str = "TypedDict", **spelt: str | None) -> str:
        lines = [
            f"    {spelt.get(field, field)}: {_SPECIAL.get((model, field)) or self.type_of(info.annotation)}\n"
            for field, info in model.model_fields.items()
            if spelt.get(field, field)
        ]
        self.classes.setdefault(name, f"class {name}({base}, total=False):\n{''.join(lines) or '    pass'}\n")
        return name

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
    module.type_of(TaskSettings)
    module.classes["TaskFields"] = module.classes["TaskFields"].rstrip() + "\n    extends: str\n"
    for kind in KINDS:
        if kind != "group":
            module.add_kind(kind)
    module.fields_of(PipelineSpec, "PipelineFields", tasks=None)
    metadata = "\n    namespace: str\n    labels: Mapping[str, str]\n    annotations: Mapping[str, str]\n"
    module.classes["PipelineFields"] = module.classes["PipelineFields"].rstrip() + metadata
    pipeline = '''class Pipeline(BasePipeline):
    """The tasks that are made inside its `with` block belong to it."""

    def __init__(self, name: str, /, **fields: Unpack[PipelineFields]) -> None:
        super().__init__(name, fields)
'''
    source = "\n".join([_HEAD.format(notice=notice), *module.classes.values(), pipeline])
    formatter = [sys.executable, "-m", "ruff", "format", "--stdin-filename=kinds.py"]
    return subprocess.run(formatter, input=source, capture_output=True, text=True, check=True).stdout
