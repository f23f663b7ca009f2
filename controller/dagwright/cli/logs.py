"""The work of `logs`: find an attempt's log in its pod, or else in the archive, or else in the kept tail."""

import asyncio
from dataclasses import dataclass

import click

from dagwright import archive
from dagwright.api import names
from dagwright.api.fields import Json
from dagwright.api.packing import tasks_in, unpacked
from dagwright.api.problems import suggestion
from dagwright.cli.cluster import Place
from dagwright.engine.instances import Instance
from dagwright.kube.client import PODS, RUNS, ApiError
from dagwright.runner.protocol import FRAME_PREFIX, without_frame


@dataclass(frozen=True)
class Wanted:
    run: str
    task: str
    attempt: int | None = None
    index: int | None = None
    callback: str | None = None


def _instance(run: Json, wanted: Wanted) -> Instance:
    tasks = tasks_in(run["status"])
    if wanted.callback:
        fired = [Instance("callbacks", key) for key in run["status"].get("callbacks", ())]
        if not (found := [each for each in fired if (each.event, each.task) == (wanted.callback, wanted.task)]):
            raise click.ClickException(f"no {wanted.callback} callback of {wanted.task or 'the run'} has fired")
        return max(found, key=lambda each: int(each.key.split("/")[1]))
    if wanted.task not in tasks:
        raise click.ClickException(f"{wanted.run} has no task named {wanted.task!r}{suggestion(wanted.task, tasks)}")
    if "forEach" in tasks[wanted.task] and wanted.index is None:
        raise click.ClickException(
            f"{wanted.task} has {tasks[wanted.task]['forEach']['count']} items; choose one with --index"
        )
    count = tasks[wanted.task].get("forEach", {}).get("count", 0)
    if wanted.index is not None and wanted.index >= count and tasks[wanted.task]["phase"] != "Waiting":
        raise click.ClickException(f"{wanted.task} has {count} items, and --index counts from 0")
    return Instance.of_task(wanted.task) if wanted.index is None else Instance.of_item(wanted.task, wanted.index)


async def _pod_name(place: Place, run: Json, wanted: Wanted) -> str | None:
    """None for the latest attempt of an item of which nothing is left to tell its number."""
    instance = _instance(run, wanted)
    entry = unpacked(run["status"]).get(instance.group, {}).get(instance.key)
    if entry and (wanted.attempt or 1) > entry.get("attempt", 0):
        raise click.ClickException(
            f"{instance.title} has had {entry.get('attempt', 0)} attempts: {entry.get('message', entry['phase'])}"
        )
    if attempt := wanted.attempt or (entry and entry["attempt"]):
        return instance.pod_name(wanted.run, run["metadata"]["uid"], attempt)
    labels = {
        names.RUN: names.label_value(wanted.run),
        names.TASK: names.label_value(wanted.task),
        names.INDEX: wanted.index,
    }
    selector = ",".join(f"{key}={value}" for key, value in labels.items())
    pods = [
        pod["metadata"]
        async for pod in place.client.list(PODS, place.namespace, metadata_only=True, labelSelector=selector)
    ]
    return max(pods, key=lambda pod: int(pod["labels"][names.ATTEMPT]))["name"] if pods else None


def _from_archive(namespace: str, wanted: Wanted, pod: str | None) -> str | None:
    if not archive.is_configured():
        return None
    from dagwright.archive.store import ArchiveError, Store
    from dagwright.runner.protocol import TaskError

    try:
        store = Store()
        if pod is None:
            place = {"run": wanted.run, "task": wanted.task, "index": wanted.index, "callback": wanted.callback}
            number = {"attempt": wanted.attempt} if wanted.attempt else {}
            attempts = store.find(type="attempt", namespace=namespace, **place, **number)
            pod = max(attempts, key=lambda each: (each.get("@timestamp", ""), each["attempt"]), default={}).get("pod")
        chunks = (
            sorted(store.find(type="log", namespace=namespace, pod=pod), key=lambda each: each["chunk"]) if pod else []
        )
    except (ArchiveError, TaskError) as error:
        click.echo(f"warning: {error}", err=True)
        return None
    return "".join(chunk["log"] for chunk in chunks) or None


async def _from_pod(place: Place, pod: str) -> str | None:
    for _ in range(10):
        try:
            log = without_frame(await place.client.log(place.namespace, pod, names.MAIN))
        except ApiError as error:
            if error.code in (0, 401, 403):
                raise
            if "ContainerCreating" not in str(error):
                break
            # A task can report its end before the kubelet has seen it start.
            await asyncio.sleep(0.2)
        else:
            # The kubelet answers 200 with this when the container has been cleaned up.
            return None if log.startswith("unable to retrieve container logs") else log
    return None


async def find_log(place: Place, wanted: Wanted, pod: str | None) -> tuple[str, str] | None:
    """The log and where it came from."""
    if pod and (log := await _from_pod(place, pod)) is not None:
        return log, "pod"
    if log := await asyncio.to_thread(_from_archive, place.namespace, wanted, pod):
        return log, "archive"
    tail = (await place.config_map(pod and f"{pod}-log")).get("log")
    return (tail, "kept tail") if tail else None


async def _follow(place: Place, run: Json, wanted: Wanted) -> bool:
    """Waits for the attempt to start. False if it has ended already, or never will start."""
    async for seen in place.client.follow(RUNS, run):
        if "tasks" not in (status := unpacked(seen["status"])) and "finishedAt" not in status:
            continue
        instance = _instance(seen, wanted)
        entry = status.get(instance.group, {}).get(instance.key) or status["tasks"].get(wanted.task, {})
        number = entry.get("attempt", 0)
        if entry.get("phase") == "Running" and "pod" in entry and number == (wanted.attempt or number):
            async for line in place.client.log_lines(place.namespace, entry["pod"], names.MAIN):
                if not line.startswith(FRAME_PREFIX):
                    click.echo(line, nl=False)
            return True
        if (
            entry.get("phase") not in ("Waiting", "Pending", "Running")
            or "forEach" in entry
            or number > (wanted.attempt or number)
        ):
            return False
    return False


async def logs(place: Place, wanted: Wanted, follow: bool) -> None:
    run = await place.client.get(RUNS, place.namespace, wanted.run)
    if run and follow:
        if await _follow(place, run, wanted):
            return
        run = await place.existing(RUNS, wanted.run)
    pod = await _pod_name(place, run, wanted) if run else None
    if (found := await find_log(place, wanted, pod)) is None:
        entry = tasks_in((run or await place.existing(RUNS, wanted.run))["status"]).get(wanted.task, {})
        if entry.get("reason") == "NotYet":
            raise click.ClickException(f"a sensor's checks keep no log; the last one said: {entry['message']}")
        if entry.get("phase") == "Pending":
            raise click.ClickException(f"{wanted.task} has not started: {entry['message']}")
        raise click.ClickException(
            f"no pod or kept tail has that log; to look in an archive, set {names.ARCHIVE_PREFIX}HOSTS"
        )
    if found[1] != "pod":
        click.echo(f"(the pod is gone; this is from the {found[1]})", err=True)
    click.echo(found[0], nl=False)
