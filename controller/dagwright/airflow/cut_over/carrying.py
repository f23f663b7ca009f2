"""Writes to the cluster what a Pipeline needs in order to go on where its DAG stopped."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

from dagwright.airflow.cut_over import history, pending, variables
from dagwright.airflow.cut_over.asking import Airflow
from dagwright.airflow.cut_over.fitness import CUT_OVER, annotations_of
from dagwright.airflow.cut_over.report import Report
from dagwright.airflow.cut_over.settings import encoded, keys_in
from dagwright.api import names
from dagwright.api.fields import Json
from dagwright.api.run import Trigger
from dagwright.api.state import spec_of_state
from dagwright.engine.definition.outline import Outline
from dagwright.engine.schedule.dates import shown
from dagwright.engine.schedule.run_dates import run_for
from dagwright.engine.schedule.timetable import Timetable
from dagwright.kube.client import CONFIG_MAPS, RUNS, SECRETS, STATES, ApiError, Resource
from dagwright.remote.session import Refusal, Session
from dagwright.runner.airflow import names as airflow_names

_MOST_OWED = 200
_TRIES = 8


@dataclass(frozen=True)
class Target:
    pipeline: Json
    outline: Outline

    @property
    def name(self) -> str:
        return str(self.pipeline["metadata"]["name"])


@dataclass
class Carrier:
    """In a dry run it reads and reports the same, and writes nothing."""

    session: Session
    airflow: Airflow
    report: Report
    # This side wins where a variable has changed on both.
    prefer: str | None
    is_dry_run: bool

    async def get(self, resource: Resource, name: str) -> Json | None:
        return await self.session.client.get(resource, self.session.namespace, name)

    async def patch(self, resource: Resource, name: str, patch: Json) -> None:
        if not self.is_dry_run:
            await self.session.client.patch(resource, self.session.namespace, name, patch)

    async def _change(self, resource: Resource, name: str, change: Callable[[Json], Json]) -> None:
        """Creates or changes an object. If another write comes between, the change is made again on top of it."""
        client, kind = self.session.client, "Secret" if resource == SECRETS else "PipelineState"
        for tries_left in reversed(range(0 if self.is_dry_run else _TRIES)):
            found = await self.get(resource, name)
            body = change(found or {"apiVersion": resource.api_version, "kind": kind, "metadata": {"name": name}})
            try:
                await (
                    client.replace(resource, body) if found else client.create(resource, self.session.namespace, body)
                )
                return
            except ApiError as error:
                if error.code != 409 or not tries_left:
                    raise

    async def carry_variables(self, *, only_check: bool = False) -> None:
        """Raises Refusal if a watermark could come out wrong."""
        values = await self.airflow.ask("variables")
        if unreadable := sorted(name for name, value in values.items() if value is None):
            raise Refusal(f"Airflow cannot read the variables {', '.join(unreadable)}; check its Fernet key")
        public = ((await self.get(CONFIG_MAPS, airflow_names.VARIABLES)) or {}).get("data", {})
        copied = [keys_in(await self.get(SECRETS, airflow_names.SECRETS)), public]

        def changes_to(secret: Json | None) -> variables.Changes:
            found = variables.changes(values, [keys := keys_in(secret), *copied], self.prefer)
            if found.conflicts:
                raise Refusal(
                    f"since they were copied, both Airflow and the cluster have changed {', '.join(found.conflicts)}; "
                    "say which value counts with --prefer airflow or --prefer cluster"
                )
            if variables.size_of(keys | found.keys) > variables.ROOM:
                largest = max(found.keys, key=lambda key: len(found.keys[key]), default="")
                raise Refusal(f"the changed variables do not fit in a Secret of 1 MiB; the largest is {largest}")
            return found

        def changed(secret: Json) -> Json:
            return secret | {"data": secret.get("data", {}) | encoded(changes_to(secret).keys)}

        found = changes_to(await self.get(SECRETS, airflow_names.SET_VARIABLES))
        if only_check:
            return
        if found.keys:
            await self._change(SECRETS, airflow_names.SET_VARIABLES, changed)
        self.report.done.add(
            f"Variables that have changed, in the Secret {airflow_names.SET_VARIABLES}, which tasks read first:",
            *found.carried,
        )
        self.report.remarks.add("Airflow no longer has these variables, and the cluster still does:", *found.deleted)

    async def _carry_xcoms(self, dag: str) -> None:
        keys, incomplete = history.xcom_keys(await self.airflow.ask("xcoms", dag))
        self.report.lost.add(
            "The latest XComs of these tasks are pickled or too large to keep:",
            *(f"{dag}.{each}" for each in incomplete),
        )
        await self._change(SECRETS, airflow_names.xcoms_name(dag), lambda secret: secret | {"data": encoded(keys)})

    def _report_dates(self, dag: str, past: Json, timetable: Timetable) -> None:
        last = history.last_tick(past, timetable)
        ahead = (f"{dag} {shown(date)}" for date in history.dates_run_ahead(past, timetable))
        self.report.lost.add("Airflow has run these dates by hand, and the schedule will run them again:", *ahead)
        if last and timetable.first_tick_from(last) != last:
            self.report.lost.add(
                "Airflow's last tick is no tick of these Pipelines, so their first run comes early and later ones at "
                "other times. With `every`, set `startDate` to that tick:",
                f"{dag} {shown(last)}",
            )

    async def carry_past(self, dag: str, target: Target, past: Json) -> None:
        timetable, triggers = target.outline.timetable, target.outline.triggers
        if airflow_names.KEEPS_XCOMS in annotations_of(target.pipeline):
            await self._carry_xcoms(dag)

        def carried(body: Json) -> Json:
            spec = history.state_of(past, timetable, spec_of_state({"spec": {}} | body))
            spec = pending.with_updates(spec, triggers, past["pending"])
            marks = {
                "labels": {names.PIPELINE: names.label_value(target.name)},
                "annotations": annotations_of(body) | {CUT_OVER: history.last_end(past)},
            }
            return body | {"metadata": body["metadata"] | marks, "spec": spec.to_json()}

        await self._change(STATES, target.name, carried)
        for asset in past["pending"]:
            if pending.is_awaited(asset, triggers):
                self.report.done.add("Updates of assets had yet to start a run of these, and still count:", dag)
            else:
                self.report.lost.add(
                    "These had an update of an asset that no trigger of their Pipelines names:",
                    f"{dag} ({asset['name']})",
                )
        if timetable:
            self._report_dates(dag, past, timetable)

    async def make_owed_runs(self, dag: str, name: str, past: Json, timetable: Timetable) -> None:
        """The runs have the names that the controller would give them, so none can be made twice."""
        now, state = datetime.now(UTC), spec_of_state(await self.session.existing(STATES, name))
        owed = list(history.owed(past, timetable, state, now))
        if passed := owed[:-_MOST_OWED]:
            self.report.lost.add(
                "Too many dates have fallen due since Airflow was paused. Backfill these:",
                f"{dag} {shown(passed[0].start)} to {shown(passed[-1].start)}",
            )
        for interval in (made := owed[-_MOST_OWED:]):
            run = run_for(name, names.dated_name(name, interval.start), interval, Trigger.SCHEDULE)
            try:
                await self.session.client.create(RUNS, self.session.namespace, run)
            except ApiError as error:
                if error.reason != "AlreadyExists":
                    raise

        def advanced(body: Json) -> Json:
            return body | {"spec": history.having_made(spec_of_state(body), timetable, made, now).to_json()}

        if made:
            await self._change(STATES, name, advanced)
