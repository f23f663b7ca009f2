"""Gives a function of Airflow 3's `@asset` its arguments, for which Airflow would ask its server."""

from __future__ import annotations

import inspect
from typing import Any

from dagwright.runner.airflow.classes import airflow_class
from dagwright.runner.airflow.setup import find
from dagwright.runner.protocol import Fail


def adapt(task: Any, _: Any) -> None:
    if not airflow_class(task, "_AssetMainOperator"):
        return
    kind, function = find("airflow.sdk:Asset"), task.python_callable
    known = {each.name: each for each in (*function.__globals__.values(), *task.outlets) if isinstance(each, kind)}

    def argument(name: str, default: Any, context: Any) -> Any:
        if default is not inspect.Parameter.empty:
            return default
        if name in ("context", "outlet_events"):
            return context if name == "context" else context[name]
        if (asset := known.get(task._definition_name if name == "self" else name)) is None:
            raise Fail(f"the asset {name} is not known here; import it into the file of {function.__name__}")
        return kind(name=asset.name, uri=asset.uri, group=asset.group, extra=asset.extra)

    parameters = inspect.signature(function).parameters
    vars(task)["determine_kwargs"] = lambda context: {k: argument(k, p.default, context) for k, p in parameters.items()}
