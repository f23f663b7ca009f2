"""Plans the backfills that follow one: a backfill of what is stale, for each pipeline that needs what it writes."""

from collections import defaultdict
from dataclasses import replace
from datetime import UTC, datetime
from typing import NamedTuple

from dagwright.api.fields import Key
from dagwright.api.needs import key_in, reference_from
from dagwright.api.timeline import EARLIEST, NOTHING, Timeline, moment_at, seconds
from dagwright.engine.datasets.inputs import input_for
from dagwright.engine.datasets.lineage import upstream_first
from dagwright.engine.datasets.staleness import Flow
from dagwright.engine.datasets.windows import owed_time, time_needing, time_of
from dagwright.engine.schedule.backfill import Past
from dagwright.remote.lineage import read_lineage
from dagwright.remote.pipelines import NewBackfill, new_backfill, outline_in, past_of
from dagwright.remote.session import Refusal, Session


class Step(NamedTuple):
    session: Session
    pipeline: str
    backfill: NewBackfill
    # This is how the past will look when the backfill's turn comes.
    past: Past

    def written(self) -> Timeline:
        timetable, dates = self.backfill.timetable, self.backfill.dates(self.past)
        intervals = (timetable.interval_from(date.astimezone(UTC)) for date, _, runs in dates if runs)
        return Timeline.union_of(time_of(timetable, interval) for interval in intervals)


async def _step(session: Session, pipeline: str, written: dict[Key, Timeline]) -> Step | None:
    outline, past = await outline_in(session, pipeline), await past_of(session, pipeline)
    if not (timetable := outline.timetable):
        return None
    time = NOTHING
    for need in outline.needs:
        read = input_for(past.state.inputs, need.dataset, need.seconds).versions
        changed = written.get(key_in(session.namespace, need.dataset), NOTHING) & read
        time |= time_needing(timetable, changed, need.seconds)
    ended = owed_time(timetable).within(EARLIEST, seconds(timetable.ticks.at_or_before(datetime.now(UTC))))
    if not (time := time & ended):
        return None
    ticks = timetable.ticks.after(moment_at(time.bounds[0])), moment_at(time.bounds[-1])
    first, last = (timetable.interval_until(tick).start.isoformat() for tick in ticks)
    backfill = new_backfill(pipeline, outline, first, last, "Stale", None, {})
    return Step(session, pipeline, backfill, replace(past, flow=Flow(stale=past.flow.stale | time)))


async def steps_after(first: Step) -> tuple[list[Step], list[str]]:
    """Returns the steps in the order of the lineage, and notes on what is left out."""
    session, lineage = first.session, await read_lineage(first.session)
    graph, start = lineage.graph, (session.namespace, first.pipeline)
    if not (start in graph.members and graph.members[start].produces):
        raise Refusal(f"{first.pipeline} produces no dataset, so nothing is downstream of it")
    written: defaultdict[Key, Timeline] = defaultdict(Timeline)
    steps, notes, reached = list[Step](), list[str](), graph.downstream([start])
    for key in (each for each in upstream_first(graph.edges) if each in reached):
        member, step = graph.members[key], first if key == start else None
        if any(written.get(dataset) for dataset in member.needs):
            try:
                step = await _step(session.elsewhere(key[0]), key[1], written)
            except Refusal as refusal:
                notes.append(str(refusal))
            steps += [step] if step else []
        time = step.written() if step else NOTHING
        for dataset in member.produces if time else ():
            written[dataset] |= time
            if closed := [each for each in lineage.shared_with.get(dataset, ()) if each in lineage.closed]:
                name = reference_from(session.namespace, dataset)
                notes.append(f"{name} is shared with {', '.join(closed)}, which you may not read")
    return steps, notes
