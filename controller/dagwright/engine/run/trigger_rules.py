"""These are Airflow's trigger rules, made independent of the order in which tasks finish."""

from collections.abc import Callable
from enum import Enum
from functools import cache
from itertools import combinations

from dagwright.api.run import Phase
from dagwright.api.task import TriggerRule

Endings = frozenset[Phase]


class Verdict(Enum):
    RUN = "run"
    SKIP = "skipped"
    UPSTREAM_FAILED = "upstream_failed"


_RUN, _SKIP, _FAIL = Verdict.RUN, Verdict.SKIP, Verdict.UPSTREAM_FAILED
_SUCCEEDED, _SKIPPED = Phase.SUCCEEDED, Phase.SKIPPED
FAILURES = frozenset({Phase.FAILED, Phase.UPSTREAM_FAILED})
_ENDINGS = FAILURES | {_SUCCEEDED, _SKIPPED}

# This is what each rule says once every upstream task has ended, given the endings that occur among them.
_RULES: dict[TriggerRule, Callable[[Endings], Verdict]] = {
    "all_success": lambda seen: _FAIL if seen & FAILURES else _SKIP if _SKIPPED in seen else _RUN,
    "all_failed": lambda seen: _RUN if seen <= FAILURES else _SKIP,
    "all_done": lambda seen: _RUN,
    "all_done_min_one_success": lambda seen: _SKIP if _SKIPPED in seen else _RUN if _SUCCEEDED in seen else _FAIL,
    "all_done_setup_success": lambda seen: _RUN,
    "all_skipped": lambda seen: _RUN if seen == {_SKIPPED} else _SKIP,
    "one_success": lambda seen: _RUN if _SUCCEEDED in seen else _SKIP if seen == {_SKIPPED} else _FAIL,
    "one_failed": lambda seen: _RUN if seen & FAILURES else _SKIP,
    "one_done": lambda seen: _RUN if seen & {_SUCCEEDED, Phase.FAILED} else _SKIP,
    "none_failed": lambda seen: _FAIL if seen & FAILURES else _RUN,
    "none_failed_min_one_success": lambda seen: _FAIL if seen & FAILURES else _RUN if _SUCCEEDED in seen else _SKIP,
    "none_skipped": lambda seen: _SKIP if _SKIPPED in seen else _RUN,
    "always": lambda seen: _RUN,
}
_START_EARLY = ("one_success", "one_failed", "one_done", "always")
# These exist to react to how things really went, so `allowFailure` does not hide a failure from them.
SEE_ALLOWED_FAILURES = ("one_failed", "all_failed", "one_success")


def verdict(rule: TriggerRule, seen: Endings, unfinished: int) -> Verdict | None:
    """Returns what the rule says however the unfinished upstream tasks end, or None if that is still open."""
    return _verdict(rule, seen, min(unfinished, len(_ENDINGS)))


@cache
def _verdict(rule: TriggerRule, seen: Endings, unfinished: int) -> Verdict | None:
    if not unfinished:
        return _RULES[rule](seen) if seen else _RUN
    futures = (more for count in range(1, unfinished + 1) for more in combinations(_ENDINGS, count))
    possible = {_RULES[rule](seen.union(more)) for more in futures}
    if len(possible) > 1 or (possible == {_RUN} and rule not in _START_EARLY):
        return None
    return possible.pop()
