"""Executes a task, and ends its pod while it is deferred or rescheduled.

What the next pod must know goes into `ti.resume`.
"""

from __future__ import annotations

import json
import signal
import sys
import time
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

from dagwright.runner.airflow.classes import airflow_class, exception
from dagwright.runner.airflow.pauses import UNBROKEN, Pause, Poller, deadline_of
from dagwright.runner.airflow.setup import find, is_airflow_2
from dagwright.runner.protocol import Deferred
from dagwright.runner.secret_looks import is_credential_key

_LONGEST_KEPT = 100_000
# Airflow resumes a task with this method's name if its trigger has failed or run out of time.
_FAIL = "__fail__"


class _Deferral(NamedTuple):
    trigger: Any
    method: str
    kwargs: dict[str, Any]


def _coder(name: str) -> Any:
    """Returns `serialize` or `deserialize`, as this Airflow has them for triggers."""
    if not is_airflow_2():
        return find(f"airflow.sdk.serde:{name}", f"airflow.serialization.serde:{name}")
    coder = getattr(find("airflow.serialization.serialized_objects:BaseSerialization"), name)
    return partial(coder, strict=True) if name == "serialize" else coder


def _trigger(path: str, kwargs: Mapping[str, Any]) -> Any:
    module, _, name = path.rpartition(".")
    if (kind := find(f"{module}:{name}")) is None:
        raise ImportError(f"the trigger {path} cannot be imported")
    return kind(**kwargs)


def _restored(text: str) -> _Deferral:
    path, arguments, method, kwargs = json.loads(text)
    return _Deferral(_trigger(path, _coder("deserialize")(arguments)), method, _coder("deserialize")(kwargs))


def _names_a_credential(value: Any) -> bool:
    if isinstance(value, Mapping):
        named = (str(key) for key, each in value.items() if each and isinstance(each, (str, bytes)))
        if any(is_credential_key(key) or key.lower() in ("authorization", "cookie") for key in named):
            return True
        value = list(value.values())
    return isinstance(value, (list, tuple)) and any(map(_names_a_credential, value))


def _as_text(deferral: _Deferral, ti: Any) -> str:
    """Returns the deferral for a later pod. Raises an error that says why the run's status cannot have it."""
    path, arguments = deferral.trigger.serialize()
    # The name of a DAG file's module depends on the folder that the file is in.
    if path.startswith("unusual_prefix_"):
        raise ValueError("its class is in the DAG's own file")
    text = json.dumps([path, _coder("serialize")(arguments), deferral.method, _coder("serialize")(deferral.kwargs)])
    if ti.holds_secret(text) or _names_a_credential([arguments, deferral.kwargs]):
        raise ValueError("its arguments hold a secret, which would show in the run")
    if len(text) > _LONGEST_KEPT:
        raise ValueError("its arguments are too large")
    return text


def _begin(task: Any, ti: Any, deferral: _Deferral, timeout: Any) -> _Deferral:
    """Notes a new deferral. Returns it as a later pod would get it, if one can."""
    seconds = timeout.total_seconds() if hasattr(timeout, "total_seconds") else timeout
    state = ti.resume["deferral"] = {"since": time.time(), "timeout": seconds}
    try:
        deferral = _restored(text := _as_text(deferral, ti))
    except Exception as error:
        print(f"the pod stays while {task.task_id} waits for its trigger: {error}", flush=True)
    else:
        state["text"] = text
    return deferral


def _first_deferral(task: Any, ti: Any) -> _Deferral | None:
    if "deferral" in ti.resume:
        return _restored(ti.resume["deferral"]["text"])
    if not (getattr(task, "start_from_trigger", False) and (start := task.start_trigger_args)):
        return None
    # Airflow 3 renders those of the task's fields that the trigger has too.
    rendered = {name: getattr(task, name) for name in (() if is_airflow_2() else task.template_fields)}
    kwargs = {name: rendered.get(name, value) for name, value in (start.trigger_kwargs or {}).items()}
    deferral = _Deferral(_trigger(start.trigger_cls, kwargs), start.next_method, start.next_kwargs or {})
    return _begin(task, ti, deferral, start.timeout)


def _resumption(task: Any, method: str, kwargs: dict[str, Any]) -> Callable[[Any], Any]:
    def resume(context: Any) -> Any:
        if hasattr(task, "resume_execution"):
            return task.resume_execution(next_method=method, next_kwargs=kwargs, context=context)
        if method == _FAIL:
            raise exception("TaskDeferralError")(kwargs["error"])
        return getattr(task, method)(context, **kwargs)

    return resume


def _end_by(event: Any, ti: Any) -> None:
    for key, value in (event.xcoms or {}).items():
        ti.xcom_push(key, value)
    if event.task_instance_state == "skipped":
        raise exception("AirflowSkipException")("its trigger skipped it")
    if event.task_instance_state != "success":
        raise exception("AirflowFailException" if is_airflow_2() else "AirflowException")("its trigger failed it")


def _next_step(task: Any, ti: Any, deferral: _Deferral) -> Callable[[Any], Any] | None:
    """Waits for the trigger. Returns what the task goes on with, or None if the trigger has ended it. Raises Pause."""
    from dagwright.runner.airflow.triggerer import Look, TimedOut

    state = ti.resume["deferral"]
    deadline = min(
        deadline_of(task, ti), float("inf") if state["timeout"] is None else state["since"] + state["timeout"]
    )
    deferral.trigger.task_instance = ti
    try:
        event = Look(deferral.trigger, ti, state, deadline, may_leave="text" in state).event()
    except Pause:
        # Some triggers keep their progress in their arguments.
        with suppress(Exception):
            _restored(text := _as_text(deferral, ti))
            state["text"] = text
        raise
    except TimedOut:
        method, kwargs = _FAIL, {"error": "Trigger/execution timeout" if is_airflow_2() else "Trigger timeout"}
    except Exception as error:
        traceback.print_exc()
        method, kwargs = _FAIL, {"error": f"Trigger failure: {type(error).__name__}: {error}"}
    else:
        if hasattr(event, "task_instance_state"):
            _end_by(event, ti)
            return None
        method, kwargs = deferral.method, {**deferral.kwargs, "event": event.payload}
    del ti.resume["deferral"]
    return _resumption(task, method, kwargs)


def _poke_across_pods(task: Any, ti: Any) -> None:
    """Has Airflow's own loop of pokes go on where the last pod left it.

    Its loop for the mode `reschedule` reads the database, in another way in each version. So the loop for `poke` runs,
    with a clock that starts at the first poke and a sleep that ends the pod.
    """
    state = ti.resume.setdefault("sensor", {"since": time.time(), "pokes": 0})
    starts, interval_of, poller = iter([state["since"]]), task._get_next_poke_interval, Poller(ti, state["since"])

    def next_interval(started_at: Any, run_duration: Any, *_: Any, **__: Any) -> Any:
        state["pokes"] += 1
        return interval_of(started_at, run_duration, state["pokes"])

    def sleep(seconds: float) -> None:
        # In the mode `reschedule`, each poke has the whole `execution_timeout` to itself.
        is_timed = UNBROKEN not in ti.resume and signal.setitimer(signal.ITIMER_REAL, 0)[0]
        poller.sleep(seconds)
        if is_timed:
            signal.setitimer(signal.ITIMER_REAL, task.execution_timeout.total_seconds())

    clock = {"monotonic": lambda: next(starts, time.time()), "sleep": sleep}
    module = sys.modules[airflow_class(task, "BaseSensorOperator").__module__]
    vars(module)["time"] = SimpleNamespace(**vars(time) | clock)
    vars(task).update(mode="poke", _get_next_poke_interval=next_interval)


def _limit_time(task: Any, ti: Any) -> None:
    """Brings the alarm for `execution_timeout` forward by the time that earlier pods have used."""
    if (left := deadline_of(task, ti) - time.time()) <= 0:
        task.on_kill()
        raise exception("AirflowTaskTimeout")(f"the task has run for longer than {task.execution_timeout}")
    if left < signal.getitimer(signal.ITIMER_REAL)[0]:
        signal.setitimer(signal.ITIMER_REAL, left)


def _steps(task: Any, ti: Any, before: Callable[[], None]) -> Any:
    is_first_pod = "started" not in ti.resume
    ti.resume.setdefault("started", time.time())
    deferral, step = _first_deferral(task, ti), task.execute
    while True:
        if deferral and (step := _next_step(task, ti, deferral)) is None:
            return None
        if deferral or UNBROKEN in ti.resume:
            _limit_time(task, ti)
        if deferral or is_first_pod or UNBROKEN not in ti.resume:
            before()
        try:
            return step(ti.context)
        except exception("TaskDeferred") as asked:
            deferral = _begin(task, ti, _Deferral(asked.trigger, asked.method_name, asked.kwargs or {}), asked.timeout)


def execute(task: Any, ti: Any, before: Callable[[], None] = lambda: None) -> Any:
    """Executes or resumes the task, and returns its result. Raises Deferred.

    `before` is called each time that Airflow would start a process for the task.
    """
    if getattr(task, "mode", None) == "reschedule" and airflow_class(task, "BaseSensorOperator"):
        _poke_across_pods(task, ti)
    # This guard warns of each `execute` that Airflow's own worker did not call.
    if guard := getattr(sys.modules[airflow_class(task, "BaseOperator").__module__], "ExecutorSafeguard", None):
        guard.test_mode = True
    try:
        return _steps(task, ti, before)
    except Pause as pause:
        left = deadline_of(task, ti) - time.time() if UNBROKEN in ti.resume else pause.seconds
        awaited, seconds = str(pause), min(pause.seconds, left)
    except exception("AirflowRescheduleException") as asked:
        awaited, seconds = asked.reschedule_date.isoformat(), asked.reschedule_date.timestamp() - time.time()
    raise Deferred(f"waiting for {awaited}", retry_after=max(seconds, 1))
