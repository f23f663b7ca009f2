"""Follows an attempt of a kind that has no pod. The kind says what it waits for."""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta

from dagwright.api.fields import format_duration
from dagwright.api.problems import Invalid
from dagwright.api.run import Stop
from dagwright.engine.run.draft import Draft
from dagwright.engine.schedule.dates import parse_date, shown
from dagwright.engine.status.reasons import Hold, Reason
from dagwright.engine.task import children, other_pipelines
from dagwright.engine.task.attempts import clipped
from dagwright.engine.task.instance import Instance
from dagwright.engine.task.observations import Ended, Outcome
from dagwright.engine.task.results import finish, invalid, withdraw
from dagwright.runner.protocol import TaskError


@dataclass(frozen=True)
class _Waits:
    """Answers each of `kinds.base.Waits` with how the wait has ended, or why it goes on."""

    draft: Draft
    instance: Instance

    def _moment(self, time: str) -> datetime:
        zone, interval = self.draft.definition.zone, self.draft.status.data_interval
        if interval and re.fullmatch(r"\d\d?:\d\d(:\d\d)?", time):
            day = interval.end.astimezone(zone).date()
            days = (parse_date(f"{day + timedelta(days=n)} {time}", ("waitFor", "time"), zone) for n in (0, 1))
            return next(moment for moment in days if moment >= interval.end)
        return parse_date(time, ("waitFor", "time"), zone)

    def for_time(self, time: str | None, delay: timedelta) -> Ended | Hold:
        draft = self.draft
        moment = (draft[self.instance].started_at or draft.now) + delay if time is None else self._moment(time)
        if draft.wake_at(self.instance, moment):
            return Hold(Reason.WAITING_FOR_TIME, f"waiting until {shown(moment, draft.definition.zone)}")
        return Ended(Outcome.SUCCEEDED)

    def for_pipeline(self, pipeline: str, task: str | None, date: str | None, *, fails_with_it: bool) -> Ended | Hold:
        if isinstance(other := self.draft.watch(self.instance, "pipeline", pipeline), str):
            raise TaskError(other)
        wait = other_pipelines.Wait(pipeline, task, date, fails_with_it)
        return other_pipelines.look(wait, other, self.draft.facts, self.draft.definition)

    def for_child(self, pipeline: str, *, until_it_ends: bool) -> Ended | Hold:
        return children.look(self.draft, self.instance, pipeline, until_it_ends=until_it_ends)

    def for_approval(self, question: str) -> Ended | Hold:
        asking = Hold(Reason.WAITING_FOR_APPROVAL, question or "waiting for approval")
        return self.draft.world.approval(self.instance) or asking


def _stop(draft: Draft, instance: Instance, stop: Stop) -> None:
    """A child that is waited for is stopped first, so that it never runs beside what comes next."""
    if children.is_live(draft, instance):
        draft.note(instance, stopping=stop, reason=Reason.STOPPING, message=stop.message)
        draft.act(draft.stop, instance)
    else:
        draft.note(instance, stopping=stop)
        finish(draft, instance, Ended(Outcome.FAILED, stop.reason, stop.message))


def follow(draft: Draft, instance: Instance) -> None:
    task, entry, halt = instance.task, draft[instance], draft.stop_from_outside(instance)
    if stop := entry.stopping or halt:
        _stop(draft, instance, stop)
        return
    # A child that exists has been given its inputs, and nothing that is left to do needs them.
    has_child = entry.child_seen or (entry.child and draft.world.run(entry.child))
    if not has_child and draft.inputs_have_changed(instance):
        withdraw(draft, instance)
        return
    try:
        seen = (task if has_child else draft.rendered(instance)).body.wait_with(_Waits(draft, instance))
    except (Invalid, TaskError) as error:
        seen = invalid(error)
    if isinstance(seen, Ended):
        finish(draft, instance, seen)
    elif task.timeout and not draft.wake_at(instance, (entry.started_at or draft.now) + task.timeout):
        message = clipped(f"timed out after {format_duration(task.timeout)}: {seen.message}")
        draft.create.pop(instance.path, None)
        draft.ask.pop(str(entry.child), None)
        _stop(draft, instance, Stop(reason=Reason.TIMEOUT, message=str(message), since=draft.now))
    else:
        draft.hold(instance, seen)
