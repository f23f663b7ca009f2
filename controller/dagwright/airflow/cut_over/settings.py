"""Turns what Airflow gives its tasks into manifests: those that can go to Git, and Secrets."""

import base64
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from dagwright.airflow.cut_over.connections import MAIL, MAIL_CONNECTION, connection_secrets
from dagwright.airflow.cut_over.environment import environment_of
from dagwright.airflow.cut_over.report import Report
from dagwright.airflow.cut_over.variables import ROOM, Keys, as_keys, fitting, size_of, split, to_copy
from dagwright.airflow.rights import secret_readers
from dagwright.api import names
from dagwright.api.fields import Json
from dagwright.runner.airflow.names import (
    ENVIRONMENT,
    OLD_AIRFLOW,
    SECRETS,
    SET_VARIABLES,
    VARIABLES,
    object_name,
    unique_name,
)

# This label is on the Secrets that a cut-over has written.
OURS = f"{names.GROUP}/from-airflow"
FIELD_MANAGER = "dagwright-cut-over"
_UNLIMITED = 1_000_000
_SHORTEST_PASSWORD = 6


class Choices(NamedTuple):
    # These are patterns for the names of further variables of the environment, and of what may go to Git.
    env: Sequence[str]
    plain: Sequence[str]


class Manifests(NamedTuple):
    for_git: list[Json]
    secrets: list[Json]


def keys_in(secret: Json | None) -> Keys:
    data = (secret or {}).get("data") or {}
    return {key: base64.b64decode(value).decode(errors="surrogateescape") for key, value in data.items()}


def encoded(keys: Mapping[str, str]) -> Keys:
    return {key: base64.b64encode(value.encode(errors="surrogateescape")).decode() for key, value in keys.items()}


def _secret(name: str, keys: Keys) -> Json:
    metadata = {"name": name, "labels": {OURS: "true"}}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": encoded(keys)}


def _config_map(name: str, keys: Keys) -> Json:
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": keys}


def _pools(slots: Mapping[str, int], report: Report) -> list[Json]:
    sharing = defaultdict(list)
    for pool, count in slots.items():
        if pool != "default_pool":
            sharing[object_name(pool)].append(pool)
        elif count not in (-1, 128):
            report.remarks.add(
                "Tasks that name no pool have no common limit here. In Airflow they had:", f"{count} slots"
            )
    pools = []
    for name, ids in sorted(sharing.items()):
        report.lost.add("These pools get one name, and share the slots of the smallest:", *ids if ids[1:] else ())
        spec = {"slots": min(_UNLIMITED if slots[pool] < 0 else slots[pool] for pool in ids)}
        pools.append({"apiVersion": names.API_VERSION, "kind": "Pool", "metadata": {"name": name}, "spec": spec})
    return pools


def _changed_by_others(secret: Json | None, wanted: Keys) -> list[str]:
    """Names the wanted keys to which someone else has given another value."""
    owners = (secret or {}).get("metadata", {}).get("managedFields", [])
    ours = {key for each in owners if each["manager"] == FIELD_MANAGER for key in each["fieldsV1"].get("f:data", ())}
    return [key for key, value in keys_in(secret).items() if f"f:{key}" not in ours and wanted.get(key, value) != value]


def _connections(
    settings: Json, existing: Mapping[str, Json], report: Report, *, is_applied: bool
) -> tuple[list[Json], list[str]]:
    """Returns the Secrets to write, and the names of all that tasks may read."""
    holders = {name: keys_in(secret).get("id", "") for name, secret in existing.items()}
    secrets, readable = [], [object_name(OLD_AIRFLOW)]
    for name, keys in connection_secrets(settings, holders, report).items():
        found = existing.get(name)
        is_foreign = found and OURS not in found["metadata"].get("labels", {})
        is_this_one = holders.get(name) and object_name(holders[name]) == object_name(keys.get("id", name))
        if size_of(keys) > ROOM:
            report.lost.add("These connections do not fit in a Secret, which holds 1 MiB:", keys.get("id", name))
        elif is_foreign and not is_this_one and name not in readable:
            report.lost.add(
                "These Secrets exist and did not come from Airflow, so they were not changed, and are not in the new "
                "Role. Rename the connection, or if the Secret is meant for it, add its id under the key `id`:",
                name,
            )
        elif is_foreign or (is_applied and _changed_by_others(found, keys)):
            report.remarks.add("These Secrets were made or changed in the cluster, and stay as they are:", name)
            readable.append(name)
        else:
            secrets.append(_secret(name, keys))
            readable.append(name)
    # Airflow looks for this connection when it sends mail, and must be able to learn that there is none.
    return secrets, readable + [unique_name(MAIL_CONNECTION)] * (MAIL in readable)


def manifests_of(
    settings: Json, choices: Choices, existing: Mapping[str, Json], plain: Keys, report: Report, *, is_applied: bool
) -> Manifests:
    """`existing` has the namespace's Secrets, and `plain` its ConfigMap of variables.

    `is_applied` says that this command is the one that applies the Secrets.
    """
    connections = filter(None, [*settings["connections"].values(), *settings["given_connections"].values()])
    passwords = [each["password"] for each in connections if len(each.get("password", "")) >= _SHORTEST_PASSWORD]
    known = [*passwords, *settings["own_secrets"]]
    unreadable = [name for name, value in settings["variables"].items() if value is None]
    report.lost.add("Airflow cannot read these variables; check its Fernet key:", *unreadable)
    values = {name: value for name, value in settings["variables"].items() if value is not None}
    layers = [keys_in(existing.get(SET_VARIABLES)), keys_in(existing.get(SECRETS)), plain]
    variables = split(to_copy(values, layers), choices.plain, known, report)
    environment = environment_of(settings, choices.env, choices.plain, known, report)
    secrets, readable = _connections(settings, existing, report, is_applied=is_applied)
    report.done.add("Connections, as these Secrets:", *(each["metadata"]["name"] for each in secrets))

    def kept(what: str, kind: str, name: str, wanted: Keys) -> Keys:
        wanted = fitting(wanted, f"the {kind} {name}", report)
        report.done.add(f"{what}, in the {kind} {name}:", *wanted)
        return wanted

    for name, keys in (
        (SECRETS, as_keys(kept("Variables", "Secret", SECRETS, variables[1]))),
        (ENVIRONMENT, kept("The environment", "Secret", ENVIRONMENT, environment[1])),
    ):
        changed = _changed_by_others(existing.get(name), keys) if is_applied else []
        report.remarks.add(
            f"These keys of the Secret {name} were changed in the cluster, and stay as they are:", *changed
        )
        secrets.append(_secret(name, {key: value for key, value in keys.items() if key not in changed}))
    for_git = [
        _config_map(VARIABLES, as_keys(kept("Variables", "ConfigMap", VARIABLES, variables[0]))),
        _config_map(ENVIRONMENT, kept("The environment", "ConfigMap", ENVIRONMENT, environment[0])),
        *(pools := _pools(settings["pools"], report)),
        *secret_readers(readable),
    ]
    report.done.add("Pools:", *(each["metadata"]["name"] for each in pools))
    return Manifests(for_git, secrets)
