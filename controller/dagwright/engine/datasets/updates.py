"""Takes the updates that a producer outside has put in a Dataset's spec."""

from datetime import datetime

from dagwright.api import limits
from dagwright.api.dataset import DatasetSpec, DatasetStateSpec, Update
from dagwright.api.names import digest
from dagwright.api.problems import FieldPath, Invalid, Problem
from dagwright.api.timeline import Timeline, seconds
from dagwright.engine.datasets import coverage
from dagwright.engine.datasets.windows import Stretch, in_words
from dagwright.engine.schedule.dates import SECOND, is_whole_day, parse_end, parse_start, parse_zone, shown

_ANSWERS_KEPT = 1000


def time_written(update: Update, zone_name: str, now: datetime, at: FieldPath) -> Stretch | None:
    """Raises Invalid."""
    if update.start is None or update.end is None:
        return None
    zone = parse_zone(zone_name, ("spec", "timeZone"))
    start = parse_start(update.start, (*at, "from"), zone)
    end = parse_end(update.end, (*at, "to"), zone) + SECOND * is_whole_day(update.end)
    if end <= start:
        raise Invalid([Problem((*at, "to"), f"{update.end} is not after from; give the end of the last interval")])
    if end > now:
        raise Invalid([Problem((*at, "to"), f"that time goes on until {shown(end, zone)}, so it cannot be complete")])
    return seconds(start), seconds(end)


def _covering(state: DatasetStateSpec, time: Timeline) -> DatasetStateSpec:
    """Whoever makes an update vouches for the whole dataset, so it also fills what a pipeline has left out."""
    producers, former = (coverage.having_written(each, time) for each in (state.producers, state.former))
    state = coverage.with_next_version(state, time)
    return state.model_copy(update={"producers": producers, "former": former, "others": state.others | time})


def _key(name: str, update: Update) -> str:
    return digest(name, update.start, update.end)


def answers_to(spec: DatasetSpec, state: DatasetStateSpec) -> dict[str, str]:
    """Returns the answers by the ids in the spec, oldest first."""
    names = {_key(name, update): name for name, update in spec.updates.items()}
    answers = (each.partition(" ") for each in state.answered)
    return {names[key]: text for key, _, text in answers if key in names}


def with_updates(state: DatasetStateSpec, spec: DatasetSpec, now: datetime) -> DatasetStateSpec:
    """Answers each update once. One whose dates are edited counts as another."""
    known, answers = answers_to(spec, state), list(state.answered)
    for name, update in ((name, each) for name, each in spec.updates.items() if name not in known):
        try:
            time = time_written(update, spec.time_zone, now, ())
        except Invalid as invalid:
            text = f"refused: {invalid!s:.150}; send it again under a new id"
        else:
            state = coverage.with_update(state, time, f"update/{name:.200}", now)
            state = _covering(state, Timeline.of(*time)) if time else state
            text = f"version {state.updates}" + (f", {in_words(*time)}" if time else "")
        answers.append(f"{_key(name, update)} {text:.200}")
    if len(answers) == len(state.answered):
        return state
    listed = {_key(*each) for each in spec.updates.items()}
    kept = [each for each in answers[:-_ANSWERS_KEPT] if each.partition(" ")[0] in listed] + answers[-_ANSWERS_KEPT:]
    return coverage.within_limits(state.model_copy(update={"answered": kept}))


def spent_updates(spec: DatasetSpec, state: DatasetStateSpec) -> list[str]:
    """Names the updates to take out of the spec, so that it never fills up."""
    return list(answers_to(spec, state))[: -limits.UPDATES // 4] if len(spec.updates) > limits.UPDATES // 2 else []
