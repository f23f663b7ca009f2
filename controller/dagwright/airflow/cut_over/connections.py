"""Turns Airflow's connections into the keys of Secrets, which both Airflow's hooks and the native kinds can read."""

import json
from collections import defaultdict
from collections.abc import Mapping
from email.utils import parseaddr

from dagwright.airflow.cut_over.report import Report
from dagwright.api.fields import Json
from dagwright.runner.airflow.names import (
    ENVIRONMENT,
    SECRETS,
    SET_VARIABLES,
    SOURCE_SECRETS,
    XCOMS_PREFIX,
    object_name,
    unique_name,
)

Keys = dict[str, str]
MAIL, MAIL_CONNECTION = "smtp-default", "smtp_default"
# No connection has these ids. A task that finds one in a Secret looks for its connection under `unique_name`.
_MAIL_SETTINGS, _SEVERAL = "[smtp]", "[several]"
_HTTP_OPTIONS = {"stream", "cert", "proxies", "proxy", "timeout", "verify", "verify_ssl", "allow_redirects"}
_HTTP_OPTIONS |= {"max_redirects", "trust_env", "check_response", "srv_lookup"}


def _extra(fields: Keys) -> Json:
    try:
        extra = json.loads(fields.get("extra") or "{}")
    except ValueError:
        return {}
    return extra if isinstance(extra, dict) else {}


def _login(fields: Keys) -> Keys:
    return {"username": fields["login"], "password": fields.get("password", "")} if fields.get("login") else {}


def _for_http(fields: Keys) -> Keys | None:
    """Returns None if a native task could not make the request that Airflow makes."""
    headers, host = _extra(fields), fields["host"]
    if len(headers) > 1 or headers.keys() & _HTTP_OPTIONS:
        return None
    url = host if "://" in host else f"{fields.get('schema') or 'http'}://{host}"
    keys = {"url": url + (f":{fields['port']}" if fields.get("port") else "")} | _login(fields)
    for name, value in headers.items():
        keys |= {"apiKeyHeader": name, "apiKey": str(value)}
    return keys


def _sender(text: str) -> Keys:
    return {"from": address} if (address := parseaddr(text)[1]) else {}


def _for_mail(fields: Keys, options: Mapping[str, str]) -> Keys:
    extra = _extra(fields)
    tls = "ssl" if not extra.get("disable_ssl") else "none" if extra.get("disable_tls") else "starttls"
    sender = extra.get("from_email") or options.get("email.from_email") or options.get("smtp.smtp_mail_from")
    port = fields.get("port") or ("465" if tls == "ssl" else "25")
    return {"tls": tls, "port": port} | _sender(sender or "airflow@example.com") | _login(fields)


def _mail_of_settings(options: Mapping[str, str], connection: Keys) -> Keys:
    def is_on(key: str, usual: str) -> bool:
        return options.get(f"smtp.{key}", usual).strip().lower() in ("true", "t", "1")

    given = {"login": options.get("smtp.smtp_user", ""), "password": options.get("smtp.smtp_password", "")}
    return {
        "id": _MAIL_SETTINGS,
        "host": options["smtp.smtp_host"],
        "port": options.get("smtp.smtp_port", "25"),
        "tls": "ssl" if is_on("smtp_ssl", "false") else "starttls" if is_on("smtp_starttls", "true") else "none",
        **_sender(options.get("email.from_email") or options.get("smtp.smtp_mail_from") or "airflow@example.com"),
        **_login(connection if connection.keys() >= {"login", "password"} else given),
    }


def _keys_of(conn_id: str, fields: Keys, options: Mapping[str, str], report: Report) -> Keys:
    if fields.get("host") in ("localhost", "127.0.0.1", "::1"):
        report.remarks.add("These connections lead to localhost, which in a pod is the pod itself:", conn_id)
    if fields.get("type") in ("http", "https") and fields.get("host"):
        if (native := _for_http(fields)) is None:
            report.remarks.add(
                "A native http task cannot use all that these connections have in `extra`, so it fails with them. "
                "Tasks that run as Airflow classes can use them:",
                conn_id,
            )
        return fields | (native or {})
    is_for_mail = conn_id == MAIL_CONNECTION or fields.get("type") == "smtp"
    return fields | (_for_mail(fields, options) if is_for_mail else {})


def _merged(settings: Json, report: Report) -> dict[str, Keys]:
    """As in Airflow, a connection in the environment wins over one in the database, whatever the case of its id."""
    given, stored = settings["given_connections"], settings["connections"]
    every = {conn_id: given.get(conn_id.lower(), fields) for conn_id, fields in stored.items()}
    known = {conn_id.lower() for conn_id in stored}
    every |= {conn_id: fields for conn_id, fields in given.items() if conn_id not in known}
    unreadable = (conn_id for conn_id, fields in every.items() if fields is None)
    report.lost.add("Airflow cannot read these connections; check its Fernet key:", *unreadable)
    return {conn_id: fields for conn_id, fields in every.items() if fields is not None}


def connection_secrets(settings: Json, holders: Mapping[str, str], report: Report) -> dict[str, Keys]:
    """Returns the keys of each Secret by its name. `holders` has the id that each Secret in the cluster is for."""
    options = {f"{each['section']}.{each['key']}": each["value"] for each in settings["options"]}
    connections, sharing = _merged(settings, report), defaultdict(list)
    for conn_id in connections:
        sharing[object_name(conn_id)].append(conn_id)
    secrets: dict[str, Keys] = {}
    # Airflow 2 sends mail by its settings, and Airflow 3 by a connection.
    if "smtp.smtp_host" in options and (settings["major"] == 2 or MAIL not in sharing):
        secrets[MAIL] = _mail_of_settings(
            options, connections.get(options.get("email.email_conn_id", MAIL_CONNECTION), {})
        )
    if backend := options.get("email.email_backend"):
        report.lost.add(f"Mail about failures goes only by SMTP, through the Secret {MAIL}, and not through:", backend)
    if "email.email_conn_id" in options and MAIL not in secrets:
        report.lost.add(f"Mail about failures goes through the Secret {MAIL}, and not:", options["email.email_conn_id"])
    for name, ids in sharing.items():
        if name in (SECRETS, SET_VARIABLES, SOURCE_SECRETS, ENVIRONMENT) or name.startswith(XCOMS_PREFIX):
            report.lost.add("These connections would get the name of one of Dagwright's Secrets; rename them:", *ids)
            continue
        if len(ids) > 1:
            report.remarks.add(
                "These connections share a Secret's name, so a native task cannot tell them apart; rename them. "
                "Tasks that run as Airflow classes find the right one:",
                *ids,
            )
            secrets |= {} if name in secrets or holders.get(name) in ids else {name: {"id": _SEVERAL}}
        for conn_id in sorted(ids, key=lambda each: each != holders.get(name)):
            # Without an id, a Secret serves each spelling of it, as a variable of the environment does.
            is_any_case = conn_id not in settings["connections"] and len(ids) == 1 and name not in secrets
            keys = _keys_of(conn_id, connections[conn_id], options, report)
            secrets[unique_name(conn_id) if name in secrets else name] = keys if is_any_case else {"id": conn_id} | keys
    return secrets
