"""What the parts share: chains of tasks that note the clock, with and without pods started ahead."""

from dagwright.api.fields import Json
from dagwright.kube.client import PIPELINES, Client
from hack.bench.pods import Shape

DEFAULT, OFF = "default", "off"
BOTH = DEFAULT, OFF
WHEN_OFF = "with startAhead: false"


def bash_chain(count: int, seconds: int) -> Json:
    script = f'first=$EPOCHREALTIME; sleep {seconds}; echo "$first $EPOCHREALTIME" > "$DAGWRIGHT_OUTPUT"'
    return Shape("", count, 1, {"bash": {"script": script}}).pipeline()


async def create_both(client: Client, space: str, pipeline: Json) -> None:
    """Creates the Pipeline under the names DEFAULT and OFF."""
    spec = pipeline["spec"]
    off = spec | {"defaults": spec.get("defaults", {}) | {"startAhead": False}}
    for name, each in (DEFAULT, spec), (OFF, off):
        await client.create(PIPELINES, space, pipeline | {"metadata": {"name": name}, "spec": each})
