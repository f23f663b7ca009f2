"""The `python` kind calls a function."""

import re
from collections.abc import Collection

from pydantic import Field

from dagwright.api.fields import (
    Json,
    Value,
    field_check,
)
from dagwright.api.problems import FieldPath
from dagwright.kinds.base import RunnerKind, is_under
from dagwright.runner.outputs import PART_TYPES

# `build` writes ./FILE.py for a file that no import can name, and @MARK for a function that is no global of its file.
_TARGET = r"(\w[-\w.]*|\./[^/]+\.py):[\w.]+(@\w+)?"
_LONGEST_TARGET = 1000


class Python(RunnerKind):  # type: ignore[no-redef]
    callable: str = Field(description="`module:function`, from the pipeline's files or from the image.")
    path: list[str] = Field([], description="Folders of the pipeline's files to import from as well, such as `src`.")
    args: list[Value] = Field([], description="Positional arguments.")
    kwargs: dict[str, Value] = Field({}, description="Keyword arguments.")
    requirements: list[str] = Field([], description="Packages to install for it, such as `pandas==2.2.3`.")

    @field_check("callable")
    @staticmethod
    def _names_a_function(target: str) -> None:
        if len(target) > _LONGEST_TARGET and "{{" not in target:
            raise ValueError(f"can have at most {_LONGEST_TARGET:,} characters")
        if "{{" in target or (re.fullmatch(_TARGET, target) and (".py:" not in target or target.startswith("./"))):
            return
        module, _, function = target.replace(".py:", ":").replace(":", ".").replace("/", ".").rpartition(".")
        example = f"{module or 'module'}:{function.removesuffix('()')}"
        raise ValueError(f"{target!r} is not of the form module:function; did you mean {example!r}?")

    @field_check("path")
    @staticmethod
    def _stays_inside(folders: list[str]) -> None:
        for folder in folders:
            if folder.startswith("/") or ".." in folder.split("/") or ":" in folder:
                raise ValueError(f"{folder!r} must be a relative path with no '..' or ':', such as src")

    keeps_type = (("args",), ("kwargs",))
    trusted = (("callable",), ("path",), ("requirements",))
    can_output_a_file = True

    @property
    def may_give_much(self) -> bool:
        return True

    def takes_from_the_store(self, path: FieldPath) -> Collection[str]:
        return PART_TYPES if is_under(path, self.keeps_type) else ()

    def job(self) -> Json:
        return {"python": self.model_dump()}

    @property
    def sensor_reads(self) -> str:
        return "output"
