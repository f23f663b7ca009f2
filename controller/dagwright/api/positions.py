"""Gives each run a position: a text that sorts by logical date, then by creation, and ends in the run's UID."""

from datetime import UTC, datetime

from dagwright.api.fields import Json

# This sorts after every position, and after every position that starts with whatever it is added to.
END = "~"


def digits_of(moment: datetime) -> str:
    """Returns the start of the positions of a logical date. It sorts just before them."""
    return f"{moment.astimezone(UTC):%Y%m%d%H%M%S}"


def position_of(run: Json) -> str:
    """A run that has no logical date yet goes by its creation."""
    created = run["metadata"]["creationTimestamp"]
    moments = map(datetime.fromisoformat, (run["status"].get("logicalDate") or created, created))
    return "_".join((*map(digits_of, moments), run["metadata"]["uid"]))


def uid_at(position: str) -> str:
    return position.rpartition("_")[2]
