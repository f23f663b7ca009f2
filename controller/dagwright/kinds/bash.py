"""The `bash` kind runs a script."""

from pydantic import Field

from dagwright.api.fields import Json
from dagwright.api.problems import FieldPath
from dagwright.kinds.base import RunnerKind


class Bash(RunnerKind):
    script: str = Field(description="Run by `bash -e`, in a folder that holds the pipeline's files.")

    has_output_format = can_output_a_file = True

    @property
    def script_at(self) -> FieldPath:
        return ("script",)

    def job(self) -> Json:
        return {"bash": self.model_dump()}
