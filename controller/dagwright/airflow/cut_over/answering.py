"""Answers questions about Airflow's database, one line of JSON for each. This runs in the user's Python."""

from __future__ import annotations

import importlib.util
import json
import os
import re
import sys
from typing import Any

from dagwright.airflow.cut_over import read_settings
from dagwright.airflow.cut_over.read_dags import Dags


def _answer(question: str, arguments: list[Any], environment: dict[str, str]) -> Any:
    with importlib.import_module("airflow.utils.session").create_session() as session:
        if question == "settings":
            return read_settings.settings(session, environment)
        if question == "folders":
            return read_settings.folders()
        if question == "variables":
            return read_settings.variables(session)
        return getattr(Dags(session), question)(*arguments)


def _in_short(error: BaseException) -> str:
    """Only the first line is told, as the next ones can hold a query's values."""
    line = re.sub(r"://\S*@", "://***@", str(error).strip().partition("\n")[0])
    return f"{type(error).__name__}: {line:.300}"


def main() -> int:
    # Airflow adds to the environment when it is loaded, and prints what it likes.
    environment, out = dict(os.environ), os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    sys.path[:1] = []
    for line in sys.stdin:
        question, *arguments = json.loads(line)
        try:
            if importlib.util.find_spec("airflow") is None:
                reply = {"error": "it is not installed there; name the Python of your Airflow with --python"}
            else:
                reply = {"answer": _answer(question, arguments, environment)}
        except Exception as error:
            reply = {"error": _in_short(error)}
        print(json.dumps(reply), file=out, flush=True)
    return 0
