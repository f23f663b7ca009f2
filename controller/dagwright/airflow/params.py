"""Translates a DAG's params into a Pipeline's."""

from dagwright.airflow.influences import influence_on
from dagwright.airflow.secrets import is_sensitive
from dagwright.airflow.source import Source, texts_in
from dagwright.api.fields import Json
from dagwright.api.params import Constraints, Param
from dagwright.api.problems import Invalid, parse
from dagwright.engine.definition.params import declaration_problem

_CONSTRAINTS = {str(field.alias) for field in Constraints.model_fields.values()} | {"minItems", "maxItems"}


def _param(described: Json, *, scheduled: bool) -> Json | None:
    schema, value = described["schema"], described["value"]
    is_unset = isinstance(value, dict) and "NotSet" in str(value.get("$"))
    if value is None or (is_unset and scheduled) or (not is_unset and "'$'" in repr(value)):
        return None
    param = {key: each for key, each in schema.items() if key in _CONSTRAINTS}
    if isinstance(param.get("type"), list):
        param["type"] = next((each for each in param["type"] if each != "null"), "string")
    if "pattern" in param:
        # A JSON Schema pattern may match anywhere, but Dagwright's must match in full.
        param["pattern"] = f".*(?:{param['pattern']}).*"
    param |= {"description": text} if (text := described["description"] or schema.get("title")) else {}
    param |= {} if is_unset else {"default": value}
    try:
        parsed = parse(Param, param)
    except Invalid:
        return None
    return None if declaration_problem(parsed, ()) else param


def declared_params(source: Source) -> tuple[Json, list[str]]:
    """Returns the params that a Pipeline can declare, and the names of the rest, such as one that defaults to None."""
    scheduled, found = source.dag["timetable"]["class"] != "NullTimetable", dict[str, Json | None]()
    for name, described in source.dag["params"].items():
        shown = [described["value"], described["description"], *described["schema"].values()]
        is_secret = is_sensitive(name) and any(texts_in(described["value"]))
        may_be_computed = influence_on(source) and not source.is_written(shown)
        found[name] = None if is_secret or may_be_computed else _param(described, scheduled=scheduled)
    return {name: param for name, param in found.items() if param is not None}, [
        name for name, param in found.items() if param is None
    ]
