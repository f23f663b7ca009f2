"""Runs a deferred task's trigger in the task's pod, and leaves it when it sleeps between two looks.

Airflow's triggers must bear being started again, so a later pod does that. No clock is faked.
"""

from __future__ import annotations

import asyncio
import ctypes
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from dagwright.runner.airflow.pauses import SHORT_SECONDS, Pause, awaited_by, pause_for
from dagwright.runner.airflow.sleeps import Place, Sleep, kind_of

# A pod that starts at the deadline has this long for a last look, and a cancelled trigger as long to clean up.
_GRACE_SECONDS = 20
# A trigger may need unbroken time in a way that its source does not show. So now and then a pod stays, each time for
# twice as long, after this many times that long with short looks alone.
_STAY_RATIO = 6


class TimedOut(Exception):
    """Reports that the deadline passed before the trigger fired."""


class _Loop(asyncio.SelectorEventLoop):
    """Asks `on_sleep` how long each `asyncio.sleep` of the main task is to take."""

    main: asyncio.Task[Any]
    on_sleep: Callable[[float, list[Place]], float]

    def call_later(self, delay: float, *args: Any, **kwargs: Any) -> asyncio.TimerHandle:  # type: ignore[override]
        frame: Any = sys._getframe(1)
        if frame.f_code is asyncio.tasks.sleep.__code__ and asyncio.current_task(self) is self.main:
            stack: list[Place] = []
            while (frame := frame.f_back) and frame.f_code is not _first_event.__code__:
                stack.insert(0, (frame.f_code.co_filename, frame.f_lineno))
            delay = self.on_sleep(delay, stack)
        return super().call_later(delay, *args, **kwargs)


async def _first_event(trigger: Any) -> Any:
    async for event in trigger.run():
        return event
    raise RuntimeError("the trigger ended with no event")


class Look:
    """Is one pod's turn with a trigger. `state` has `since`, and keeps what the next turn must know."""

    def __init__(self, trigger: Any, ti: Any, state: dict[str, Any], deadline: float, *, may_leave: bool) -> None:
        self._trigger, self._ti, self._state, self._deadline = trigger, ti, state, deadline
        self._may_leave, self._arrived, self._has_slept, self._stays_until = may_leave, time.time(), False, 0.0
        self._pause: float | None = None
        self._loop = _Loop()
        self._loop.on_sleep = self._on_sleep

    def _stays(self, interval: float, now: float) -> bool:
        """Tells whether this turn is one of the long ones. The trigger of ExternalTaskSensor is known to need none."""
        if type(self._trigger).__name__ == "WorkflowTrigger":
            return False
        length = max(2 * self._state.get("stay", 0), 3 * interval, 3 * SHORT_SECONDS)
        if not self._stays_until and now - self._state.get("stayed", self._state["since"]) >= _STAY_RATIO * length:
            self._stays_until = now + length
            self._state.update(stay=length, stayed=self._stays_until)
        return now < self._stays_until

    def _on_sleep(self, seconds: float, stack: list[Place]) -> float:
        now, waited = time.time(), min(time.time(), self._deadline) - self._state["since"]
        kind, self._has_slept = kind_of(stack, is_first=not self._has_slept), True
        if kind is Sleep.OPENING and (seconds := seconds - waited) <= 0:
            return 0
        if now >= self._deadline:
            self._loop.stop()
        elif self._may_leave and kind is Sleep.OPENING:
            self._pause = seconds if seconds >= SHORT_SECONDS else None
        elif self._may_leave and kind is Sleep.BETWEEN_LOOKS and not self._stays(seconds, now):
            self._pause = pause_for(seconds, now - self._arrived, waited)
        elif self._may_leave and kind is Sleep.MIDWAY and seconds >= SHORT_SECONDS:
            print("the pod stays, as this trigger would lose its place if it were started again", flush=True)
            self._may_leave = False
        if self._pause is not None:
            self._loop.stop()
        return seconds

    def _await_moment(self) -> None:
        """Leaves until the moment of a time trigger. Raises Pause or TimedOut."""
        owner = next(kind for kind in type(self._trigger).__mro__ if "run" in vars(kind))
        if owner.__name__ != "DateTimeTrigger" or not owner.__module__.startswith("airflow."):
            return
        moment = self._trigger.moment
        left = min(moment.timestamp(), self._deadline) - time.time()
        if self._may_leave and left >= SHORT_SECONDS:
            raise Pause(left, moment.isoformat())
        time.sleep(max(left, 0))
        if moment.timestamp() > self._deadline:
            raise TimedOut

    def _finish(self, work: Any) -> None:
        """Airflow's triggerer ignores what goes wrong while a trigger ends."""
        with suppress(Exception, asyncio.CancelledError):
            self._loop.run_until_complete(asyncio.wait_for(work, _GRACE_SECONDS))

    def event(self) -> Any:
        """Returns the trigger's first event. Raises Pause, TimedOut, or what the trigger raises."""
        self._await_moment()
        loop, left = self._loop, self._deadline - time.time()
        asyncio.set_event_loop(loop)
        main = loop.main = loop.create_task(_first_event(self._trigger))

        def stop(*_: Any) -> None:
            loop.stop()

        main.add_done_callback(stop)
        timer = loop.call_later(left if left > 0 else _GRACE_SECONDS, stop)
        try:
            loop.run_forever()
        except SystemExit:
            main.remove_done_callback(stop)
            if hasattr(self._trigger, "on_kill"):
                self._finish(self._trigger.on_kill())
            raise
        finally:
            has_ended = main.done()
            if self._pause is None:
                timer.cancel()
                main.remove_done_callback(stop)
                loop.on_sleep = lambda seconds, _: seconds
                main.cancel()
                self._finish(main)
                self._finish(self._trigger.cleanup())
        if self._pause is not None:
            # Collecting the trigger, even at exit, would run `finally` blocks that may cancel the work it watches.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(main))
            raise Pause(min(self._pause, left), awaited_by(self._ti, f"the trigger {type(self._trigger).__name__}"))
        if not has_ended:
            raise TimedOut
        return main.result()
