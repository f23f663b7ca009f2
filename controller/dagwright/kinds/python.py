"""The `python` kind calls a function."""

import re
from typing import Any

from pydantic import Field

from dagwright.api.fields import (
    Json,
    Value,
    field_check,
)
from dagwright.kinds.base import RunnerKind


class Python(RunnerKind):  # type: ignore[no-redef]
    callable: str = Field(description="`module:function`, from the pipeline's files or from the image.")
    args: list[Value] = Field([], description="Positional arguments.")
    kwargs: dict[str, Value] = Field({}, description="Keyword arguments.")
    requirements: list[str] = Field([], description="Packages that pip installs first, such as `pandas==2.2.3`.")

    @field_check("callable")
    @staticmethod
    def _names_a_function(target: str) -> None:
        if "{{" in target or (re.fullmatch(r"[\w.]+:[\w.]+", target) and ".py:" not in target):
            return
        module, _, function = target.replace(".py:", ":").replace(":", ".").replace("/", ".").rpartition(".")
        example = f"{module or 'module'}:{function.removesuffix('()')}"
        raise ValueError(f"{target!r} is not of the form module:function; did you mean {example!r}?")

    keeps_type = (("args",), ("kwargs",))
    trusted = (("callable",), ("requirements",))

    def job(self) -> Json:
        return {"python": self.model_dump()}

    def sensor_value(self, output: Any) -> Any:
        return output
