"""Chooses the settings of Airflow and the variables of its environment that tasks get."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from dagwright.airflow.cut_over.report import Report
from dagwright.airflow.cut_over.variables import Keys, looks_secret, split
from dagwright.api.fields import Json

# These are the options, of those that Airflow knows, that change what a task does.
_FOR_TASKS = re.compile(
    r"(smtp|email|secrets|operators|sensors|lineage|openlineage|common\.io|aws|standard)\..*"
    r"|core\.(default_timezone|default_task_\w+|xcom_backend|enable_xcom_pickling|allowed_deserialization_classes\w*"
    r"|max_map_length|dag_run_conf_overrides_params|sensitive_var_conn_names|hide_sensitive_var_conn_fields)"
    r"|scheduler\.(catchup_by_default|create_(cron|delta)_data_intervals)"
    r"|workers\.secrets_backend\w*|(webserver|api)\.base_url"
)
# These sections are for Airflow's servers, and are unknown to an Airflow that lacks their provider.
_FOR_SERVERS = re.compile(
    r"atlas|celery|kubernetes|local_kubernetes|fab|webserver|elasticsearch|opensearch|edge|\w+_executor"
)
_FORBIDDEN = re.compile(r"AIRFLOW__DATABASE__.*|.*SQL_ALCHEMY.*|.*FERNET.*|AIRFLOW__CELERY__.*|AIRFLOW__API_AUTH__.*")
_OF_THE_MACHINE = re.compile(
    r"PATH|HOME|USER|LOGNAME|SHELL|(OLD)?PWD|HOSTNAME|TERM|TZ|TMP(DIR)?|LANG|LC_\w+|LD_\w+|PYTHON\w*|VIRTUAL_ENV"
    r"|KUBECONFIG|KUBERNETES_\w+|SSH_\w+|DAGWRIGHT_\w+|AIRFLOW_(HOME|CONFIG|CONN_\w+|CTX_\w+|_\w+)"
)
_BACKENDS = ("secrets.backend", "workers.secrets_backend")


def _of_options(settings: Json, known: Sequence[str], report: Report) -> tuple[Keys, Keys]:
    """Returns the options that are known not to be secret, and the others."""
    public, others = Keys(), Keys()
    for option in settings["options"]:
        section, key, value = option["section"], option["key"], option["value"]
        is_users_own = not option["is_known"] and not _FOR_SERVERS.match(section)
        if not (is_users_own or _FOR_TASKS.fullmatch(f"{section}.{key}")) or (
            option["is_known"] and key.endswith(("_cmd", "_secret"))
        ):
            continue
        if not re.fullmatch(r"[-.\w]+", section + key, re.ASCII):
            report.lost.add("No variable of the environment can stand for these options:", f"[{section}] {key}")
            continue
        # A class's name can have the word "secrets" in it, so such an option goes by its value alone.
        is_backend = f"{section}.{key}" in _BACKENDS
        is_open = not (is_users_own or option["is_secret"] or key.endswith(("kwargs", "transport", "user")))
        is_open = is_open and not looks_secret("" if is_backend else key, value, known)
        (public if is_open else others)[f"AIRFLOW__{section.replace('.', '_')}__{key}".upper()] = value
        if key.endswith("_template") and value.startswith("/"):
            report.lost.add(
                "These options name a file on Airflow's machine. Unless the image has it there too, give its path "
                "from the folder that holds dags:",
                f"[{section}] {key}",
            )
        if is_backend:
            report.lost.add(
                "What this secrets backend holds was not copied. Tasks that run as Airflow classes still ask it, if "
                "their pods can log in to it. For each connection of a native task, make a Secret:",
                value,
            )
    return public, others


def environment_of(
    settings: Json, named: Sequence[str], plain: Sequence[str], known: Sequence[str], report: Report
) -> tuple[Keys, Keys]:
    """Returns the variables for the ConfigMap, and those for the Secret."""
    given: Keys = settings["environment"]
    public, others = _of_options(settings, known, report)
    if given.get("TZ", "").lstrip(":").startswith("/"):
        report.lost.add("This names a file on Airflow's machine. Set it to the name of a zone instead:", "TZ")
    elif given.get("TZ"):
        public["TZ"] = given["TZ"]
    read = [name for name in settings["mentioned"] if name in given and not _OF_THE_MACHINE.fullmatch(name)]
    asked = {pattern: [name for name in given if fnmatchcase(name, pattern)] for pattern in named}
    report.lost.add("These were named with --env, but are not set:", *(each for each in asked if not asked[each]))
    unset = (name for name in settings["looked_up"] if name not in given and not _OF_THE_MACHINE.fullmatch(name))
    report.remarks.add("The project's files read these from the environment, and they are not set here:", *unset)
    # Airflow finds these by a name in any case, so they stay in the environment.
    variables = [name for name in given if name.startswith("AIRFLOW_VAR_")]
    chosen = [*read, *variables, *(name for names in asked.values() for name in names)]
    others |= {name: given[name] for name in chosen if name not in public and re.fullmatch(r"\w+", name, re.ASCII)}
    forbidden = [
        name
        for name, value in others.items()
        if _FORBIDDEN.fullmatch(name) or any(each in value for each in settings["own_secrets"])
    ]
    report.remarks.add("These would give tasks Airflow's database or its keys, so they were left out:", *forbidden)
    chosen_public, secret = split({k: v for k, v in others.items() if k not in forbidden}, plain, known, report)
    return public | chosen_public, secret
