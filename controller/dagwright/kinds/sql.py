"""The `sql` kind runs statements in a database."""

from typing import Any

from pydantic import Field

from dagwright.api.fields import TemplatedName, Value, field_check
from dagwright.api.problems import FieldPath
from dagwright.kinds.base import ServiceKind, is_list_or_template
from dagwright.runner.truth import first_cell, first_column


class Sql(ServiceKind):
    connection: TemplatedName = Field(description="The Secret that says where the database is and how to log in.")
    query: str = Field(description="One or more statements, separated by `;`. `:name` stands for a bind parameter.")
    params: dict[str, Value] = Field({}, description="The bind parameters.")
    rows: Value = Field(None, description="A list of maps. A statement that binds their keys runs once for each.")
    transaction: bool = Field(True, description="Set to false for statements that cannot run in one, such as VACUUM.")

    @field_check("query")
    @staticmethod
    def _is_no_file_name(query: str) -> None:
        if query.strip().endswith(".sql") and len(query.split()) == 1:
            raise ValueError("must be the statements themselves, not the name of a file")

    @field_check("rows")
    @staticmethod
    def _rows_are_a_list(rows: Any) -> None:
        if not is_list_or_template(rows):
            raise ValueError("must be a list of maps; the output of a bash or container task needs outputFormat: JSON")

    module = "sql"
    keeps_type = (("params",), ("rows",))

    @property
    def script_at(self) -> FieldPath:
        return ("query",)

    @property
    def may_give_much(self) -> bool:
        return True

    def answer(self, output: Any) -> Any:
        return first_cell(output)

    def choice(self, output: Any) -> Any:
        return [name for name in first_column(output) if name is not None]

    @property
    def sensor_reads(self) -> str:
        return "first cell"
