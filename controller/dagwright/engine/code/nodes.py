"""Makes the tasks that a definition has beside those written: one that fetches its code, and one that builds."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from typing import Any

from dagwright.api.pipeline import PipelineSpec
from dagwright.api.problems import FieldPath, Problem
from dagwright.api.task import Connection, Task
from dagwright.engine.code.pod_parts import FETCHING, as_template
from dagwright.engine.definition.graph import Graph, Node
from dagwright.engine.definition.merge import POD, merge
from dagwright.engine.templating.checks import SharedTemplates, TemplateChecks
from dagwright.kinds.base import Place
from dagwright.kinds.python import Python
from dagwright.runner.code import BUILD, CHECK_OUT, LOGIN_PREFIX

# A decision visits these after all that may wait for them.
_LAST = (2**31,) * 4
_LOCKS = ("uv.lock", "pyproject.toml", "requirements.txt")


class _Checkout(Python):  # type: ignore[no-redef]
    def place(self, path: FieldPath) -> Place:
        return Place(trusted=True)


def _node(spec: PipelineSpec, graph: Graph, **fields: Any) -> Node:
    task = Task.model_construct(
        name="preparation",
        retries=2,
        retry_delay=timedelta(seconds=2),
        retry_backoff=2,
        disruption_retries=3,
        timeout=timedelta(hours=1),
        start_timeout=spec.defaults.start_timeout,
        **fields,
    )
    return Node(task, graph, "", 0, has_pod=True, steps=_LAST)


def builder_of(spec: PipelineSpec, graph: Graph) -> Node:
    """What each build does is in the recipe of its entry."""
    return _node(spec, graph, python=Python.model_construct(callable=BUILD))


def checkout_of(spec: PipelineSpec, graph: Graph) -> Node | None:
    if spec.code is None:
        return None
    git, settings = spec.code.git, FETCHING.settings(spec.defaults)
    return _node(
        spec,
        graph,
        python=_Checkout.model_construct(callable=CHECK_OUT, kwargs=git.model_dump(exclude={"connection"})),
        connections=[Connection.model_construct(name=git.connection, prefix=LOGIN_PREFIX)] if git.connection else [],
        resources=settings["resources"],
        # There, data cannot choose a proxy or an authority.
        pod_template=merge(as_template(settings["env"]), settings["pod_template"], POD),
    )


def code_problems(checkout: Node, shared: SharedTemplates) -> Iterator[Problem]:
    for problem in TemplateChecks(checkout, shared).problems:
        if problem.path[0] in ("python", "connections"):
            field = problem.path[2] if problem.path[0] == "python" else "connection"
            yield replace(problem, path=("spec", "code", "git", field))
        else:
            yield replace(problem, path=("spec", "defaults"), message=f"for spec.code, {problem.message}")
    assert shared.spec.code
    for name in (*_LOCKS, shared.spec.code.lock_file) if shared.spec.code.lock_file != "" else ():
        if name in shared.spec.files:
            yield Problem(("spec", "files", name), "is installed only from the repository; commit it there")
