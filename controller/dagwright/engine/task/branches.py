"""Reads the choice that a branch makes with its output."""

import json
from typing import Any

from dagwright.api.fields import compact_json
from dagwright.api.problems import listing, suggestion
from dagwright.engine.definition.graph import Graph, Node
from dagwright.engine.task.parts import first_part
from dagwright.runner.protocol import TaskError


def _names_in(decision: Any, graph: Graph) -> Any:
    if isinstance(decision, dict) and "branch" in decision:
        decision = decision["branch"]
    if decision is None:
        return []
    if not isinstance(decision, str):
        return decision
    if decision in graph.nodes:
        return [decision]
    if decision.lstrip().startswith("["):
        try:
            return json.loads(decision)
        except (ValueError, RecursionError):
            return [decision]
    return [line.strip() for line in decision.splitlines() if line.strip()]


def branch_choice(node: Node, decision: Any) -> list[str]:
    """Returns the tasks chosen by a name, a list, or one name a line. Raises TaskError."""
    graph, branch = node.graph, node.task.name
    names, options = _names_in(decision, graph), graph.children[branch]
    if (part := first_part(names)) is not None:
        raise part.refusal("that names no task; return a map with the choice under the key branch")
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise TaskError(f"a branch must give a task's name or a list of names, not {compact_json(names):.100}")
    for name in names:
        if name not in graph.nodes or not graph.is_upstream(branch, name):
            hint = suggestion(name[:300], options) or f"; it can choose {listing(options, 5) or 'no task'}"
            raise TaskError(f"the branch chose {name!r:.260}, which is not a task downstream of it{hint}")
    return list(dict.fromkeys(names))


def branch_annotation(chosen: list[str]) -> str:
    return chosen[0] if len(chosen) == 1 else compact_json(chosen)
