"""Who did what is recorded from kubectl and the command line, and the chart's policy lets nobody forge it."""

import json
import sys

import pytest

from tests.support import kind, manifest
from tests.support.stack import as_user, command, eventually

pytestmark = pytest.mark.stack
RANGE = {"from": "2025-01-01", "to": "2025-01-01"}


@pytest.fixture
def as_editor(ns):
    """Runs kubectl as one of two users who have the role to edit."""
    ns.kubectl("create", "rolebinding", "editors", "--clusterrole=dagwright-edit", "--user=first", "--user=second")
    schedule = {"cron": "@daily", "startDate": "2100-01-01"}
    ns.create(manifest("Pipeline", "p", schedule=schedule, tasks=[kind("gate", "approval")]))

    def run(user, *words, body=None, patch=None):
        more = ["--type=merge", "-p", json.dumps(patch)] if patch else ["-f", "-"]
        return ns.kubectl(f"--as={user}", *words, *more, stdin=json.dumps(body), check=False)

    return run


def is_refused(result):
    return result.returncode == 1 and "ValidatingAdmissionPolicy" in result.stderr


def test_a_name_in_a_run_or_a_request_is_the_senders_own(ns, as_editor, tmp_path):
    def ask(user, *requests):
        return as_editor(user, "patch", "dwr/test", patch={"spec": {"requests": requests}})

    clear = {"id": "1", "action": "Clear", "by": "first", "comment": "again"}
    run = manifest("PipelineRun", "test", pipeline="p", by="first", comment="for the audit")
    assert "spec.by can only be your own name, second" in as_editor("second", "create", body=run).stderr
    assert is_refused(as_editor("second", "create", body=manifest("PipelineRun", "x", pipeline="p", requests=[clear])))
    assert as_editor("first", "create", body=run).stderr == ""
    assert "cannot change" in as_editor("second", "patch", "dwr/test", patch={"spec": {"comment": "x"}}).stderr
    ns.task("gate", reason="WaitingForApproval")
    assert is_refused(ask("second", clear))
    assert ask("first", clear).stderr == ""
    assert is_refused(ask("second", clear | {"id": "2"}))
    assert is_refused(ask("second", clear | {"comment": "something else"}))
    nameless = ask("second", clear, {"id": "2", "action": "Clear"})
    assert (nameless.returncode, "without a name unless it has by: second" in nameless.stderr) == (0, True)

    ns.task("gate", attempt=3)
    approve = sys.executable, "-m", "dagwright", "approve", "test", "gate", "--comment=checked", "-n", ns.name
    command(*approve, KUBECONFIG=as_user(ns, tmp_path, "dagwright-edit"))
    account, status = f"system:serviceaccount:{ns.name}:dagwright-edit", ns.finished()
    assert [(each["action"], each.get("by"), each.get("comment")) for each in status["timeline"]] == [
        ("Trigger", "first", "for the audit"),
        ("Clear", "first", "again"),
        ("Clear", None, None),
        ("Approve", account, "checked"),
    ]
    assert status["tasks"]["gate"]["message"] == f"approved by {account}: checked"
    assert "for the audit" in ns.cli("get", "test")


def test_a_copy_may_have_any_names_and_none_of_them_is_recorded(ns, as_editor):
    marked = {"annotations": {"dagwright.dev/uid": "of the original"}}
    unmarked = {"metadata": {"annotations": {"dagwright.dev/uid": None}}}
    run = manifest(
        "PipelineRun", "test", pipeline="p", by="first", requests=[{"id": "1", "action": "Clear", "by": "first"}]
    )
    backfill = manifest("Backfill", "copy", pipeline="p", by="first", **RANGE)
    for body in (run, backfill):
        body["metadata"] |= marked
        assert as_editor("second", "create", body=body).returncode == 0
    assert is_refused(as_editor("second", "patch", "dwb/copy", patch=unmarked))
    ns.until(lambda status: status.get("reason") == "Restored")
    ns.cli("clear", "test", "--all")
    status = ns.until(lambda status: status.get("phase") == "Running")
    assert [each["by"] == "first" for each in status["timeline"]] == [False]
    # The exported file is applied again, as a sync from Git would.
    ns.task("gate", reason="WaitingForApproval")
    assert as_editor("second", "patch", "dwr/test", patch={"metadata": marked}).returncode == 0
    ns.cli("approve", "test", "gate", "--wait")
    assert [each["action"] for each in ns.status()["timeline"]] == ["Clear", "Approve"]


def test_a_backfill_records_who_started_and_who_cancelled_it(ns, as_editor):
    backfill = manifest("Backfill", "b", pipeline="p", by="first", **RANGE)
    assert is_refused(as_editor("second", "create", body=backfill))
    assert as_editor("first", "create", body=backfill).returncode == 0
    run = eventually(ns.runs)[0]["metadata"]["name"]
    cancel = {"cancel": True, "cancelledBy": "second", "cancelComment": "wrong month"}
    assert is_refused(as_editor("first", "patch", "dwb/b", patch={"spec": cancel}))
    assert as_editor("second", "patch", "dwb/b", patch={"spec": cancel}).returncode == 0
    assert is_refused(as_editor("first", "patch", "dwb/b", patch={"spec": {"cancelComment": "on a whim"}}))
    assert ns.finished(run)["message"] == "the backfill b was cancelled by second: wrong month"


def test_with_names_required_only_dagwright_itself_goes_without(ns, as_editor):
    options = f"--set=names.require=true,namespaces={{{ns.name}}}", "--show-only=templates/names.yaml"
    rendered = command("helm", "template", "dagwright", "charts/dagwright", "-n", "dagwright", *options).stdout
    policies = rendered.replace("name: dagwright-dagwright-", f"name: {ns.name}-").replace(
        "Name: dagwright-dagwright-", f"Name: {ns.name}-"
    )
    command("kubectl", "create", "-f", "-", stdin=policies)
    try:
        nameless = manifest("PipelineRun", "test", pipeline="p")
        eventually(lambda: is_refused(as_editor("first", "create", "--dry-run=server", body=nameless)))
        ns.cli("backfill", "p", "--from=2025-01-01", "--to=2025-01-01", "--no-wait")
        run = eventually(ns.runs)[0]["metadata"]["name"]
        cancel = {"spec": {"requests": [{"id": "1", "action": "Cancel"}]}}
        assert is_refused(as_editor("first", "patch", f"dwr/{run}", patch=cancel))
    finally:
        command("kubectl", "delete", "-f", "-", stdin=policies)
