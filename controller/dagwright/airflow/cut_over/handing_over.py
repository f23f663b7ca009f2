"""Hands DAGs over to their Pipelines. Each step can be taken again, so a cut-over that was interrupted can go on."""

import asyncio
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase
from pathlib import Path

from dagwright.airflow.cut_over import fitness, history, order, outdated
from dagwright.airflow.cut_over.carrying import Carrier, Target
from dagwright.airflow.cut_over.fitness import CUT_OVER, annotations_of
from dagwright.airflow.cut_over.settings import keys_in
from dagwright.api import names
from dagwright.api.fields import Json
from dagwright.api.problems import listing
from dagwright.api.state import spec_of_state
from dagwright.engine.schedule.dates import shown
from dagwright.kube.client import CONFIG_MAPS, PIPELINES, RUNS, SECRETS, STATES
from dagwright.remote.pipelines import outline_in
from dagwright.remote.session import Refusal, of_pipeline
from dagwright.runner.airflow import names as airflow_names

_LOOK_EVERY = 0.2
_FROZEN = "These are paused in Airflow with a run half done. Unpause them, or mark the run as failed or succeeded:"
_PAUSED_BY_FILE = "These have moved, but their Pipelines have `paused: true` again, so they run nowhere:"
_HAS_RUN = (
    "The Pipelines of these have already run on their own. If those runs do not count, delete them and the "
    "PipelineState, and try again:"
)
_OUTDATED = "These differ from their Pipelines. Import them again with the scheduler's settings, and apply the result:"


class Handover:
    def __init__(self, carrier: Carrier) -> None:
        self._carrier, self._session, self._airflow = carrier, carrier.session, carrier.airflow
        self._report, self._is_dry_run, self._dags = carrier.report, carrier.is_dry_run, dict[str, Json]()

    async def _has_run(self, name: str) -> bool:
        selector, state = {"labelSelector": of_pipeline(name)}, await self._carrier.get(STATES, name)
        runs = [
            run
            async for run in self._session.client.list(RUNS, self._session.namespace, metadata_only=True, **selector)
        ]
        return bool(runs or (state and fitness.has_past(spec_of_state(state))))

    async def _is_carried(self, dag: str, name: str, past: Json | None = None) -> bool:
        """Tells whether the PipelineState has all that Airflow has run."""
        mark = annotations_of(await self._carrier.get(STATES, name)).get(CUT_OVER)
        if mark is None or not self._dags[dag]["is_paused"]:
            return False
        return history.last_end(past or await self._airflow.ask("history", dag)) <= mark

    async def _target(self, dag: str, pipelines: Sequence[Json]) -> Target | str:
        """Returns the DAG's Pipeline, or why that cannot take over."""
        if len(pipelines) != 1:
            how_many = "several Pipelines" if pipelines else "no Pipeline; import them and apply the result"
            return f"In the namespace {self._session.namespace}, these have {how_many}:"
        try:
            target = Target(pipelines[0], await outline_in(self._session, pipelines[0]["metadata"]["name"]))
        except Refusal:
            return "The Pipelines of these are not valid; `dagwright why` says more:"
        if not await self._is_carried(dag, target.name) and await self._has_run(target.name):
            return _HAS_RUN
        if tool := fitness.keeper_of_pause(target.pipeline):
            await self._hold(target)
            return (
                f"The Pipelines of these get `paused: true` from {tool}, which would put it back. This command holds "
                "them by an annotation instead. Once it has run without --dry-run, remove that line where they are "
                "kept, let it sync, and run this again:"
            )
        return fitness.schedule_trouble(self._dags[dag], target.outline) or target

    async def _is_outdated(self, dag: str, target: Target) -> bool:
        found, digests = self._dags[dag], annotations_of(target.pipeline).get(airflow_names.SOURCES, "")
        code = outdated.compare_code(digests, Path(found["file"]), await self._airflow.ask("folders"))
        schedule = outdated.compare_schedule(found["schedule"], target.outline)
        if changed := code.changed + schedule.changed:
            self._report.refused.add(_OUTDATED, f"{dag} ({listing(changed)})")
        elif unchecked := code.unchecked + schedule.unchecked:
            self._report.remarks.add(
                "These may have changed since their import, which could not be checked:",
                f"{dag} ({listing(unchecked)})",
            )
        return bool(changed)

    async def _hold(self, target: Target) -> None:
        await self._carrier.patch(
            PIPELINES, target.name, {"metadata": {"annotations": {names.PAUSED: "true", CUT_OVER: None}}}
        )

    async def _let_go(self, dag: str, target: Target, past: Json) -> None:
        is_wanted = past["paused_here_at"] or (self._is_dry_run and not self._dags[dag]["is_paused"])
        if target.outline.timetable and not self._is_dry_run:
            await self._carrier.make_owed_runs(dag, target.name, past, target.outline.timetable)
        marks = {CUT_OVER: shown(datetime.now(UTC)), names.PAUSED: None if is_wanted else "true"}
        await self._carrier.patch(
            PIPELINES, target.name, {"metadata": {"annotations": marks}, "spec": {"paused": None}}
        )
        report, last = self._report, [run for run in history.ended(past["runs"]) if run["kind"] == "scheduled"][-1:]
        after = "".join(f" (after {shown(history.moment(run['date']))})" for run in last)
        report.done.add(
            "These are paused in Airflow, and their Pipelines go on from there:", *[dag + after] * bool(is_wanted)
        )
        if not is_wanted:
            report.done.add("These were already paused, so their Pipelines wait for `dagwright resume`:", dag + after)
        if target.pipeline["spec"].get("paused"):
            report.remarks.add(
                "Remove `paused: true` from your files too, or applying them will pause these:", target.name
            )
        if not self._is_dry_run and len(history.ended(past["runs"])) < len(past["runs"]):
            report.remarks.add(
                "Airflow has runs of these that never began. The Pipelines run those dates instead:", dag
            )

    async def _take_over(self, group: dict[str, Target]) -> None:
        """No Pipeline goes before all have their state, as one may trigger or wait for another."""
        await self._carrier.carry_variables()
        pasts: dict[str, Json] = {}
        for dag, target in group.items():
            past = await self._airflow.ask("history", dag)
            if await self._is_carried(dag, target.name, past):
                pasts[dag] = past
            elif await self._has_run(target.name):
                self._report.refused.add(f"These are now paused in Airflow. {_HAS_RUN}", dag)
            else:
                await self._carrier.carry_past(dag, target, past)
                pasts[dag] = past
        for dag, past in pasts.items():
            await self._let_go(dag, group[dag], past)

    async def _as_they_fall_idle(
        self, targets: dict[str, Target], ties: dict[str, list[order.Tie]], wait: timedelta, tell: Callable[[str], None]
    ) -> None:
        left, deadline, told = dict(targets), time.monotonic() + wait.total_seconds(), False
        while left:
            busy = await self._airflow.ask("busy", [*left])
            held = order.held_back(idle := left.keys() - busy, ties, targets.keys() - left)
            if (ready := sorted(idle - held.keys())) and await self._airflow.ask("pause", ready):
                await self._take_over({dag: left.pop(dag) for dag in ready})
            elif time.monotonic() >= deadline:
                self._report.refused.add(
                    "Airflow was still busy with these, so they stay there as they were. Try a longer --wait:",
                    *(f"{dag} ({busy.get(dag) or 'it moves with another'})" for dag in left),
                )
                return
            else:
                if busy and not told:
                    tell(f"Waiting for Airflow to end its runs of {listing(sorted(busy))}")
                told = told or bool(busy)
                await asyncio.sleep(_LOOK_EVERY)

    async def _has_way_to_airflow(self) -> bool:
        keys = keys_in(await self._carrier.get(SECRETS, airflow_names.object_name(airflow_names.OLD_AIRFLOW)))
        return bool(keys.get("url") or keys.get("host"))

    async def _in_order(self, targets: dict[str, Target], moved: set[str]) -> dict[str, list[order.Tie]]:
        """Removes the targets that cannot leave Airflow yet, and returns what ties DAGs together."""
        dags, ties, has_way = self._dags, order.ties_of(self._dags, moved), await self._has_way_to_airflow()
        for dag in targets if not has_way else ():
            reason = (
                f"These wait for a DAG in Airflow, which needs the connection {airflow_names.OLD_AIRFLOW} to its REST "
                "API. Add that to Airflow and copy the settings again, or move with them"
            )
            ties[dag] += [
                order.Tie(each, reason) for each in dags[dag]["waits_for"] if each in dags.keys() - moved - {dag}
            ]
        for dag, tie in order.held_back(targets, ties).items():
            self._report.refused.add(f"{tie.reason}: {tie.other}", dag)
            del targets[dag]
        for name, links in dags.items():
            is_concerned = targets and (name in targets or not links["is_paused"])
            if is_concerned and any(map(order.is_computed, links["waits_for"] + links["triggers"])):
                self._report.remarks.add(
                    "These wait for or trigger a DAG whose id is computed, which is not checked:", name
                )
            if name in targets and order.assets_from_outside(links, dags):
                self._report.remarks.add(
                    "No DAG updates the assets of these. Use `dagwright dataset update` for that:", name
                )
        return ties

    def _named(self, patterns: Sequence[str]) -> list[str]:
        found = {pattern: [dag for dag in self._dags if fnmatchcase(dag, pattern)] for pattern in patterns}
        self._report.refused.add("Airflow has no such DAG:", *(pattern for pattern in found if not found[pattern]))
        return sorted({dag for dags in found.values() for dag in dags})

    async def run(self, patterns: Sequence[str], wait: timedelta, tell: Callable[[str], None]) -> None:
        client, namespace = self._session.client, self._session.namespace
        copies = [await self._carrier.get(kind, airflow_names.ENVIRONMENT) for kind in (CONFIG_MAPS, SECRETS)]
        if not all(copies):
            raise Refusal(f"{namespace} lacks Airflow's settings; run `dagwright cut-over --out DIR`, and apply DIR")
        self._dags, pipelines = await self._airflow.ask("survey"), dict[str, list[Json]]()
        async for each in client.list(PIPELINES, namespace, metadata_only=True):
            pipelines.setdefault(annotations_of(each).get(airflow_names.DAG_ID, ""), []).append(each)
        for name, dag in self._dags.items():
            marks = (annotations_of(each).get(airflow_names.PULLS_FROM, "") for each in pipelines.get(name, ()))
            dag["pulls_from"] = [other for each in marks for other in each.split(",") if other]
        states = client.list(STATES, namespace, metadata_only=True)
        carried = {each["metadata"]["name"] async for each in states if CUT_OVER in annotations_of(each)}
        moved = {
            name
            for name, dag in self._dags.items()
            if dag["is_paused"] and any(each["metadata"]["name"] in carried for each in pipelines.get(name, ()))
        }
        targets, again = dict[str, Target](), list[str]()
        for dag in self._named(patterns):
            found = [
                await self._session.existing(PIPELINES, each["metadata"]["name"]) for each in pipelines.get(dag, ())
            ]
            is_done = dag in moved and CUT_OVER in annotations_of(found[0])
            if is_done and await self._is_carried(dag, found[0]["metadata"]["name"]):
                again.append(dag)
                self._report.remarks.add(_PAUSED_BY_FILE, *[dag] * bool(found[0]["spec"].get("paused")))
            elif isinstance(target := await self._target(dag, found), str):
                self._report.refused.add(target, dag)
            elif not await self._is_outdated(dag, target):
                targets[dag] = target
        self._report.done.add("These had moved already:", *again)
        paused = [dag for dag in targets if self._dags[dag]["is_paused"]]
        for dag, reason in (await self._airflow.ask("busy", paused)).items():
            self._report.refused.add(_FROZEN, f"{dag} ({reason})")
            del targets[dag]
        ties = await self._in_order(targets, moved)
        if targets or again:
            await self._carrier.carry_variables(only_check=not again)
        if self._is_dry_run and targets:
            busy = await self._airflow.ask("busy", [*targets])
            self._report.remarks.add("Airflow is busy with these, so the cut-over would wait:", *busy)
            await self._take_over(targets)
            return
        for target in targets.values():
            await self._hold(target)
        await self._as_they_fall_idle(targets, ties, wait, tell)
