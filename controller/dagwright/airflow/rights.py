"""Writes the service accounts and Roles with which imported tasks reach the objects of their namespace."""

from collections.abc import Iterable, Sequence

from dagwright.api import names
from dagwright.api.fields import Json, compact_json
from dagwright.runner.airflow.names import ACCOUNT, POD_ACCOUNT, SECRETS, SET_VARIABLES, SOURCE_SECRETS

_RBAC = "rbac.authorization.k8s.io"
# These are the accounts of ordinary tasks, and of tasks that start pods.
Accounts = tuple[str, str]
USUAL_ACCOUNTS: Accounts = ACCOUNT, POD_ACCOUNT


def _rule(resources: str, verbs: str, only: Iterable[str] = (), group: str = "") -> Json:
    rule = {"apiGroups": [group], "resources": resources.split(), "verbs": verbs.split()}
    return rule | ({"resourceNames": sorted(only)} if only else {})


def _granted(purpose: str, rules: list[Json], accounts: Sequence[str]) -> list[Json]:
    """The name follows from the content, so that one import never takes away what another has granted."""
    accounts = sorted(set(accounts))
    metadata = {"name": f"airflow-{purpose}-{names.digest(compact_json([rules, accounts]), length=6)}"}
    binding = {
        "roleRef": {"apiGroup": _RBAC, "kind": "Role", "name": metadata["name"]},
        "subjects": [{"kind": "ServiceAccount", "name": each} for each in accounts],
    }
    return [
        {"apiVersion": f"{_RBAC}/v1", "kind": "Role", "metadata": metadata, "rules": rules},
        {"apiVersion": f"{_RBAC}/v1", "kind": "RoleBinding", "metadata": dict(metadata)} | binding,
    ]


def secret_readers(secrets: Iterable[str], accounts: Accounts = USUAL_ACCOUNTS) -> list[Json]:
    """Returns the Role and the RoleBinding that let imported tasks read these Secrets."""
    wanted = set(secrets)
    return _granted("connections", [_rule("secrets", "get", wanted)], accounts) if wanted else []


def rights_for(accounts: Accounts, xcom_secrets: Iterable[str], *, starts_runs: bool, starts_pods: bool) -> list[Json]:
    """Returns what every imported task needs, apart from its connections."""
    rules = [
        _rule("configmaps", "get"),
        _rule("secrets", "get", [SECRETS, SOURCE_SECRETS]),
        _rule("secrets", "get create patch", [SET_VARIABLES, *xcom_secrets]),
        _rule("pipelines pipelineruns pipelinestates", "get list", group=names.GROUP),
        *[_rule("pipelineruns", "create patch", group=names.GROUP)] * starts_runs,
    ]
    over_pods = [
        _rule("pods", "get list watch create patch delete"),
        _rule("pods/log", "get"),
        _rule("pods/exec", "get create"),
        _rule("events", "list watch"),
        _rule("secrets", "create"),
    ]
    used = accounts[: 1 + starts_pods]
    made = [
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": n}} for n in used if n in USUAL_ACCOUNTS
    ]
    return made + _granted("tasks", rules, used) + (_granted("pods", over_pods, accounts[1:]) if starts_pods else [])
