"""What people do to the objects of a history."""

import asyncio

from dagwright.api import names
from dagwright.api.packing import unpacked
from tests.simulation.record import entries
from tests.support import graphs, manifest

_BACKED_UP = ("backfills", "pipelineruns", "pipelines", "pipelinestates", "pools", "datasets", "datasetstates")


def _plural(body):
    return body["kind"].lower() + "s"


class Users:
    def __init__(self, world):
        self._world, self._server, self._scenario, self._dice = world, world.server, world.scenario, world.dice
        # These are the names of the runs that they have made and kept, and of all that they have deleted.
        self.runs, self.deleted = set(), set()
        # This has the time at which each pinned ConfigMap was last deleted.
        self.deleted_definitions = {}
        self._edition, self._applied_again = 0, False

    def apply(self, body):
        plural, name = _plural(body), body["metadata"]["name"]
        if self._server.get(plural, name):
            return self._server.replace(plural, name, body, "spec")
        if plural == "pipelineruns" and not self._world.restoring:
            self.runs.add(name)
        return self._server.create(plural, body)

    async def act(self, action):
        server, dice = self._server, self._dice
        runs = [run for run in server.all("pipelineruns") if run["spec"]["pipeline"] == "p"]
        if action == "edit" and server.get("pipelines", "p"):
            self._edition += 1
            self.apply(self._scenario.pipeline(self._edition))
        elif action in ("delete pipeline", "apply again") and server.get("pipelines", "p"):
            server.delete("pipelines", "p")
            if action == "apply again":
                self.apply(self._scenario.pipeline(0))
                self._applied_again = True
        elif action == "delete run" and (runs := [run for run in runs if self._may_delete(run)]):
            name = dice.choice(runs)["metadata"]["name"]
            self.runs.discard(name)
            self.deleted.add(name)
            server.delete("pipelineruns", name, foreground=dice.random() < 0.5)
        elif action == "delete definition":
            for name in sorted({run["status"].get("revision", "") for run in runs}):
                if server.get("configmaps", name):
                    self.deleted_definitions[name] = asyncio.get_running_loop().time()
                    server.delete("configmaps", name)
        elif action == "earlier run":
            day = f"2024-12-{30 - len(self.runs | self.deleted)}"
            self.apply(manifest("PipelineRun", f"on-{day}", pipeline="p", logicalDate=day))
        elif action == "cancel backfill" and server.get("backfills", "fill"):
            server.patch("backfills", "fill", {"spec": {"cancel": True}})
        elif action in ("cancel", "clear", "clear list", "request") and runs and not self._world.restored:
            self.ask(run := dice.choice(runs), self._request(run, action))

    def _request(self, run, action):
        if action != "request":
            verb, _, task = action.partition(" ")
            return {"action": verb.title()} | ({"task": task} if task else {})
        spec = self._world.record.specs.get(run["status"].get("revision"))
        return graphs.random_request(self._dice, unpacked(run["status"]), spec, self._scenario.features)

    def ask(self, run, request):
        requests = self._server.get("pipelineruns", name := run["metadata"]["name"])["spec"].get("requests", [])
        request |= {"id": str(len(requests)), "runUid": run["metadata"]["uid"]}
        self._server.patch("pipelineruns", name, {"spec": {"requests": [*requests, request]}})

    def _may_delete(self, run):
        """A run that is deleted before its schedule or Backfill has recorded it is made again, by design."""
        if names.BACKFILL in run["metadata"].get("labels", {}):
            return run["metadata"]["name"] in (self._server.get("backfills", "fill") or run)["status"].get("active", ())
        position = (self._server.get("pipelinestates", "p") or {"spec": {}})["spec"].get("position", {})
        return not self._scenario.dates or position.get("lastTick", "")[:19] >= run["spec"]["logicalDate"][:19]

    def answer_waits(self):
        """Approves what asks, and cancels a run that rightly waits for a past that will never pass."""
        for run in self._server.all("pipelineruns"):
            if len(run["spec"].get("requests", ())) > len(run["status"].get("requests", ())):
                continue
            for path, entry in entries(run).items():
                if entry["phase"] != "Waiting":
                    continue
                if entry.get("reason") == "WaitingForApproval":
                    self.ask(run, {"action": "Approve", "task": path, "all": True})
                elif entry.get("reason") == "WaitingForPast" and self._will_never_pass(path):
                    self.ask(run, {"action": "Cancel"})

    def _will_never_pass(self, path):
        if (first := self._server.get("pipelineruns", "r0")) is None or first["status"].get("reason") == "Restored":
            return True
        entry = entries(first).get(path)
        has_passed = (
            first["status"].get("phase") == "Succeeded" if entry is None else self._scenario.passes(path, entry)
        )
        return "finishedAt" in first["status"] and not has_passed

    async def lose_everything(self):
        """Loses every object of Dagwright's, whatever its finalizers, and returns a backup of that moment."""
        world, server = self._world, self._server
        backup = [body for plural in _BACKED_UP for body in server.all(plural)]
        world.restored = True
        world.lost_runs |= {body["metadata"]["uid"] for body in backup}
        for body in backup:
            server.patch(_plural(body), body["metadata"]["name"], {"metadata": {"finalizers": None}})
            if server.get(_plural(body), body["metadata"]["name"]):
                server.delete(_plural(body), body["metadata"]["name"])
        await asyncio.sleep(15)
        return backup

    async def restore(self):
        server, backup = self._server, await self.lose_everything()
        # A schedule first is the worst order. But one that was applied again and not yet stamped must come last.
        stamped = any(names.OWN_UID in b["metadata"].get("annotations", {}) for b in backup if b["kind"] == "Pipeline")
        first = stamped or (self._scenario.dates > 0 and not self._applied_again)
        backup.sort(key=lambda body: (body["kind"] == "Pipeline") != first)
        for body in backup:
            self.bring_back(body)
            await asyncio.sleep(self._dice.choice([0, 1]))
        # The backup is from before the schedule had a position, and the Pipeline says what to do about that.
        if server.get("pipelines", "p") and not any("position" in body["spec"] for body in backup):
            server.patch("pipelines", "p", {"metadata": {"annotations": {names.OWN_UID: None}}})

    def bring_back(self, body):
        metadata = {key: body["metadata"][key] for key in ("name", "labels", "annotations") if key in body["metadata"]}
        if names.TEARDOWN_FINALIZER in body["metadata"].get("finalizers", ()):
            metadata["finalizers"] = [names.TEARDOWN_FINALIZER]
        self._world.restoring = True
        copy = self.apply({key: body[key] for key in ("apiVersion", "kind", "spec")} | {"metadata": metadata})
        self._world.restoring = False
        if names.OWN_UID in metadata.get("annotations", {}):
            self._world.copies.add(copy["metadata"]["uid"])
