"""Finds the attempt that someone means, and its pod."""

import contextlib
from dataclasses import dataclass

from dagwright import archive
from dagwright.api import names
from dagwright.api.fields import Json
from dagwright.api.problems import listing
from dagwright.api.run import FINAL, Phase, PipelineRunStatus
from dagwright.engine.status.reasons import Reason
from dagwright.engine.task.path import Path
from dagwright.kube.client import CONFIG_MAPS, PODS, RUNS, ApiError, Resource
from dagwright.remote.entries import Found, entry_at, path_of
from dagwright.remote.session import Missing, Refusal, Session
from dagwright.remote.store import BRIEFLY, PATIENTLY, StoreAway
from dagwright.remote.stored_logs import stored_logs_of


@dataclass(frozen=True)
class Wanted:
    run: str
    task: str
    attempt: int | None = None
    index: int | None = None
    callback: str | None = None
    # This tells apart the times that a callback has fired.
    firing: int | None = None


async def wanted_entry(session: Session, run: Json, wanted: Wanted) -> Found:
    status = PipelineRunStatus.model_validate(run["status"])
    if not wanted.callback:
        return await entry_at(session, status, path_of(status, wanted.task, wanted.index))
    owner = wanted.task + ("" if wanted.index is None else f"[{wanted.index}]")
    every = (Path("callbacks", key) for key in status.callbacks)
    fired = {each.number: each for each in every if (each.event, each.task) == (wanted.callback, owner)}
    if not fired:
        raise Refusal(f"no {wanted.callback} callback of {owner or 'the run'} has fired")
    if (number := max(fired) if wanted.firing is None else wanted.firing) not in fired:
        raise Refusal(f"that callback has no firing {number}; choose one of {listing(map(str, sorted(fired)), 12)}")
    return await entry_at(session, status, fired[number])


def _check_has_pods(found: Found) -> None:
    path, entry = found.path, found.entry
    if fan := entry.for_each:
        example = f"{path}[0]" + ".TASK" * fan.of_groups
        raise Refusal(f"{path} has {fan.count} items; choose one with --index, or as in {example}")
    if entry.members:
        raise Refusal(f"{path} is a group; choose one of {listing((str(each) for each, _ in found.members()), 8)}")


async def pod_name(session: Session, run: Json, wanted: Wanted) -> str | None:
    """Returns None for the latest attempt of an item of which nothing is left to tell its number."""
    try:
        return await _pod_by_status(session, run, wanted)
    except Refusal:
        if wanted.callback or not wanted.attempt:
            raise
        # Status forgets an item that a new list lacks, and a stored run what it did after it was stored.
        path = path_of(PipelineRunStatus.model_validate(run["status"]), wanted.task, wanted.index)
        with contextlib.suppress(StoreAway):
            for each in reversed(await stored_logs_of(session, run, path, BRIEFLY)):
                if each.attempt == wanted.attempt:
                    return each.pod
        raise


async def _pod_by_status(session: Session, run: Json, wanted: Wanted) -> str | None:
    _check_has_pods(found := await wanted_entry(session, run, wanted))
    path, entry = found.path, found.entry
    if entry.reason == Reason.PREPARATION_FAILED and entry.waits_for and wanted.attempt in (None, entry.attempt):
        # It had no pod, and failed for want of its code or its environment.
        return await pod_name(session, run, Wanted(wanted.run, str(entry.waits_for.preparation)))
    if entry.reason == Reason.REUSED:
        raise Refusal(f"{path} had no pod, as {entry.message}")
    is_known = entry.attempt > 0 or not path.indexes or entry.reason is not None
    if is_known and (wanted.attempt or 1) > entry.attempt:
        raise Refusal(f"{path} has had {entry.attempt} attempts: {entry.message or entry.phase}")
    if attempt := wanted.attempt or entry.attempt:
        # A `resource` task can have more pods than one in an attempt, and the last that watched has the whole log.
        latest = (entry.follow_up and entry.follow_up.watcher) or entry.pod
        known = {each.attempt: each.pod for each in entry.history} | {entry.attempt: latest}
        if attempt not in known and not path.indexes and not wanted.callback:
            # Its pod may have been started ahead, under another name.
            with contextlib.suppress(StoreAway):
                known = dict(await pods_of_item(session, run, path))
        return known.get(attempt) or path.pod_name(run["metadata"]["name"], run["metadata"]["uid"], attempt)
    pods = await pods_of_item(session, run, path)
    return pods[max(pods)] if pods else None


async def _attempts_in_cluster(session: Session, run: Json, path: Path, resource: Resource) -> dict[int, str]:
    name, uid = run["metadata"]["name"], run["metadata"]["uid"]
    labels = {
        names.RUN: names.label_value(name),
        names.TASK: names.label_value(path.task),
        names.INDEX: ".".join(map(str, path.indexes)),
    }
    terms = [f"{key}={value}" if value else f"!{key}" for key, value in labels.items()]
    selector, pods = ",".join([*terms, f"!{names.AHEAD}", f"!{names.CALLBACK}"]), {}
    try:
        async for each in session.client.list(resource, session.namespace, metadata_only=True, labelSelector=selector):
            metadata = each["metadata"]
            attempt, pod = int(metadata["labels"][names.ATTEMPT]), metadata["name"].removesuffix("-log")
            # Another run may have had the same name.
            own_names = path.pod_name(name, uid, attempt), path.name_ahead(name, uid, attempt)
            if metadata.get("annotations", {}).get(names.RUN_UID) == uid or pod in own_names:
                pods[attempt] = pod
    except ApiError as error:
        # A viewer may get a ConfigMap, but not list them.
        if error.code != 403 or resource != CONFIG_MAPS:
            raise
    return pods


async def pods_of_item(session: Session, run: Json, path: Path) -> dict[int, str]:
    """Finds the attempts of an item by what is left of their pods. Raises StoreAway if that hides them all."""
    # A pod that has given way to a quota leaves the tail of its log, which is named after it.
    pods = await _attempts_in_cluster(session, run, path, CONFIG_MAPS)
    pods |= await _attempts_in_cluster(session, run, path, PODS)
    try:
        stored = await stored_logs_of(session, run, path, BRIEFLY if pods else PATIENTLY)
    except StoreAway:
        if not (pods or archive.is_configured()):
            raise
        stored = []
    return {each.attempt: each.pod for each in stored} | pods


async def wait_for_start(session: Session, run: Json, wanted: Wanted) -> Json:
    """Returns the run once the attempt has started or never will."""
    async for seen in session.client.follow(RUNS, run):
        status = PipelineRunStatus.model_validate(seen["status"])
        if not (status.tasks or status.finished_at):
            continue
        try:
            found = await wanted_entry(session, seen, wanted)
        except Refusal:
            # An item has no entry until its turn comes.
            outer = None if wanted.callback else status.tasks[path_of(status, wanted.task, wanted.index).steps()[0]]
            if outer is None or outer.phase in FINAL:
                raise
            continue
        entry, number = found.entry, wanted.attempt or found.entry.attempt
        has_started = entry.phase is Phase.RUNNING and entry.attempt == number
        if has_started or entry.phase in FINAL or entry.for_each or entry.members or entry.attempt > number:
            return seen
    raise Missing(f"{wanted.run} was deleted")
