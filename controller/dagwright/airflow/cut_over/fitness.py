"""Tells why a Pipeline cannot take over from its DAG."""

from dagwright.api import names
from dagwright.api.fields import Json
from dagwright.api.state import PipelineStateSpec
from dagwright.engine.definition.outline import Outline

# On a PipelineState, this has the end of Airflow's last run. On a Pipeline, it says that the cut-over is complete.
CUT_OVER = f"{names.GROUP}/cut-over"


def annotations_of(body: Json | None) -> dict[str, str]:
    return dict((body or {}).get("metadata", {}).get("annotations", {}))


def has_past(state: PipelineStateSpec) -> bool:
    return bool(state.position or state.outcomes or state.past_runs)


def keeper_of_pause(pipeline: Json) -> str | None:
    """Names the tool that would put `spec.paused` back if it were removed in the cluster."""
    owners = pipeline["metadata"].get("managedFields", []) if pipeline["spec"].get("paused") else []
    tools = (each["manager"] for each in owners if "f:paused" in each.get("fieldsV1", {}).get("f:spec", {}))
    return next((tool for tool in tools if not tool.startswith("kubectl")), None)


def schedule_trouble(dag: Json, outline: Outline) -> str | None:
    timetable, kind = outline.timetable, dag["timetable"]
    if dag["consumes"] and not outline.triggered_by:
        return "These run on assets in Airflow, but their Pipelines have no trigger for that:"
    if timetable is None:
        return "These have a schedule in Airflow, but their Pipelines have none:" if dag["has_next_run"] else None
    if ("DataInterval" if timetable.by_tick else "TriggerTimetable") in kind and "Asset" not in kind:
        return (
            "The Pipelines of these have another `mode` than their DAGs, so a date would run twice or never. "
            "Import them again with the settings of Airflow's scheduler:"
        )
    return None
