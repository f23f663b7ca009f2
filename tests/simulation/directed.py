"""Scenarios with chosen faults and actions, for races that a free choice seldom brings about."""

from typing import NamedTuple


class Directed(NamedTuple):
    scenario: str
    weather: tuple[str, ...] = ()
    blows: tuple[str, ...] = ()
    actions: tuple[str, ...] = ()
    has_lease: bool = False


DIRECTED = {
    "lost_write": Directed("rivals", ("lost replies", "stale events")),
    "lost_create": Directed("pair", ("lost replies", "stale events"), actions=("clear", "clear", "cancel")),
    "early_crash": Directed("schedule", ("crashes", "errors", "slow calls"), actions=("cancel", "cancel")),
    "early_restore": Directed("schedule", ("crashes", "errors", "stale events"), ("restore",)),
    "overlap": Directed("rivals", ("slow calls",), ("second replica",)),
    "latecomer": Directed("rivals", ("slow calls",), actions=("earlier run",) * 6),
    "lost_definition": Directed("pair", actions=("delete definition",)),
    "cleared_input": Directed("set_up", (), ("refusals", "refusals"), ("clear list", "clear list")),
    "cleared_retry": Directed("set_up", ("rejection",), ("eviction",) * 2, ("clear list",) * 3),
    "deletion": Directed("set_up", ("crashes",), actions=("delete run",)),
    "deleted_rival": Directed("rivals", ("crashes", "slow calls"), actions=("delete run",) * 2),
    "cancelled_backfill": Directed("backfill", ("crashes", "conflicts"), actions=("cancel backfill",)),
    "takeover": Directed("rivals", blows=("freeze",), has_lease=True),
}
