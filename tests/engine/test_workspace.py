"""How long a workspace stays, and what a request may do once it has been freed."""

from dataclasses import replace
from datetime import timedelta
from random import Random

import pytest

from dagwright.api.run import PipelineRunStatus
from dagwright.engine.run import workspace
from dagwright.engine.status.reasons import Hold, Reason
from dagwright.engine.task.outputs import entries_along
from dagwright.pods.manifest import PodSetting, launch_for
from tests.support import bash, group, kind, teardown
from tests.support.engine import FAILED, Simulation, succeeded
from tests.support.graphs import Features, edited_spec, random_request, random_spec

CHAIN = bash("write"), bash("read", after=["write"]), kind("tell", "http", ["read"], url="http://x")


class Run(Simulation):
    def apply(self, *tasks, **spec):
        super().apply(*tasks, **({"workspace": {}} | spec))
        first = None if self.status.tasks else "claim-0"
        self.facts = replace(self.facts, latest=self.facts.latest._replace(workspace=first))
        return self

    def free(self):
        self.written = workspace.freed(self.written, self.now)
        status = PipelineRunStatus.model_validate(self.written)
        self.facts = replace(self.facts, status=status, new_workspace=f"{status.freed_workspaces[-1]}+")
        return self

    def goes(self, **later):
        """Tells whether the workspace is freed by then in any case, and whether it is for a quota."""
        moment = self.now + timedelta(**later)
        return workspace.is_expired(self.written, moment), workspace.may_give_way(self.written, moment)

    def has_ended(self, path):
        entry = entries_along(path, lambda each: each.entry_in(self.status), self.facts.stored)(path)
        return entry and entry.phase in ("Succeeded", "Failed") and not (entry.members or entry.for_each)

    def claim_of(self, title):
        volumes = launch_for(self.facts.view, self.instance(title), PodSetting("ours")).pod["spec"].get("volumes", ())
        return next((each["persistentVolumeClaim"]["claimName"] for each in volumes), None)


def test_when_a_workspace_goes():
    assert Run(*CHAIN).goes(days=9) == (False, False)
    run = Run(*CHAIN).finish()
    assert (run.goes(minutes=59), run.goes(minutes=60)) == ((False, True), (True, True))
    run.ask(action="Mark", phase="Failed")
    assert run.goes(days=9) == (False, True)
    run.ask(action="Clear", task="read")
    assert run.goes(days=9) == (False, False)

    for ending, in_the_end in ((None, (True, True)), ({"read": FAILED}, (False, True))):
        run = Run(*CHAIN, workspace={"keep": "2d"}).finish(ending)
        assert (run.goes(hours=47), run.goes(hours=48)) == ((False, False), in_the_end)


def test_a_teardown_that_has_failed_keeps_it():
    pair = bash("up"), teardown(bash("down"), "up")
    assert Run(*pair).finish().goes(days=9) == (True, True)
    assert Run(*pair).finish({"down": FAILED}).goes(days=9) == (False, False)
    assert Run(group("each", *pair, forEach=[1])).finish({"each[0].down": FAILED}).goes(days=9) == (False, False)


def test_a_run_that_ended_under_an_earlier_release_keeps_it():
    run = Run(*CHAIN).finish()
    run.facts = replace(run.facts, status=run.status.model_copy(update={"workspace_expiry": None}))
    assert run.ask(action="Clear", failed=True).startswith("refused")
    assert run.goes(days=9) == (False, False)


@pytest.mark.parametrize(
    "asked",
    [
        {"action": "Clear", "task": "read"},
        {"action": "Clear", "task": "read", "latest": True},
        {"action": "Clear", "failed": True},
        {"action": "Mark", "task": "write", "phase": "Succeeded"},
    ],
)
def test_nothing_may_read_a_new_workspace_unless_all_write_it_again(asked):
    run = Run(*CHAIN).finish({"write" if asked["action"] == "Mark" else "read": FAILED}).free()
    assert run.ask(**asked) == (
        "refused: read needs the workspace, which was freed at 2025-01-05T06:30:00Z "
        "with anything that write wrote there; clear all of the run"
    )
    assert run.ask(action="Clear", task="write", downstream=True).startswith("cleared")
    assert run.claim_of("write") == "claim-0+"


def test_what_needs_no_workspace_runs_without_and_so_does_a_callback():
    run = Run(*CHAIN, callbacks={"success": {"bash": {"script": "true"}}}).finish().free()
    assert run.ask(action="Clear", task="tell") == "cleared tell"
    assert run.ask(action="Clear").endswith("ask again when the run has ended")
    [callback] = run.end("tell").open
    assert (run.status.phase, run.claim_of(callback)) == ("Succeeded", None)


def test_a_run_stays_queued_until_it_has_its_new_workspace():
    run = Run(*CHAIN).finish().free()
    run.facts = replace(run.facts, new_workspace=Hold(Reason.WORKSPACE_REFUSED, "no room", recheck=True))
    run.ask(action="Clear")
    assert (run.status.phase, run.status.reason, run.open) == ("Queued", "WorkspaceRefused", [])
    run.facts = replace(run.facts, new_workspace="new")
    assert run.step().claim_of("write") == "new"


@pytest.mark.parametrize("seed", range(3))
def test_no_pod_starts_beside_a_result_whose_files_are_gone(seed):
    features = Features(children=False, approvals=False, branches=False, sensors=False, depends_on_past=False)
    random, renewals = Random(seed), 0
    for _ in range(20):
        spec = random_spec(random, features, 7)
        run, mounted = Run(*spec["tasks"]), {}
        for _ in range(40):
            # What has been cleared or taken out of the Pipeline has no result any more.
            mounted = {path: claim for path, claim in mounted.items() if run.has_ended(path)}
            if run.open:
                mounted |= {run.instance(title).path: run.claim_of(title) for title in run.open}
                assert set(mounted.values()) == {run.status.workspace} != {None}, spec
            if run.open and random.random() < 0.9:
                run.end(random.choice(run.open), FAILED if random.random() < 0.15 else succeeded([1, 2]))
            elif workspace.may_give_way(run.written, run.now):
                assert not run.open
                renewals += bool(run.free().status.freed_workspaces[1:])
            elif run.status.workspace_freed_at and run.status.finished_at and random.random() < 0.2:
                assert run.ask(action="Clear").startswith("cleared")
            else:
                if (request := random_request(random, run.written, spec, features)).get("latest"):
                    run.apply(*(spec := edited_spec(random, spec, features))["tasks"])
                run.ask(**request)
            run.now += timedelta(seconds=61)
    assert renewals


def test_another_size_takes_effect_only_when_no_file_is_needed():
    run = Run(*CHAIN).finish({"read": FAILED}).apply(*CHAIN, workspace={"size": "5Gi"})
    run.facts = replace(run.facts, new_workspace="larger")
    run.ask(action="Clear", failed=True, latest=True)
    assert "the workspace stays as it is" in str(run.status.requests)
    assert run.finish({"read": FAILED}).status.workspace == "claim-0"
    run.ask(action="Clear")
    assert (run.finish().status.workspace, run.status.freed_workspaces) == ("larger", ["claim-0"])
