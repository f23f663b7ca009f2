"""Names the objects that stand in for Airflow's database in a namespace."""

from __future__ import annotations

import re

from dagwright.runner.naming import digest, slug

GROUP = "dagwright.dev"
# This annotation of a Pipeline holds the id of its DAG.
DAG_ID = f"{GROUP}/airflow-dag"
# This ConfigMap holds variables.
VARIABLES = "airflow-variables"
# This Secret holds sensitive variables.
SECRETS = "airflow-secrets"
# The secrets that were taken out of the source are in this one, or in the one above.
SOURCE_SECRETS = "airflow-source"
# Tasks write this Secret with `Variable.set`. It is never in Git, where a sync would undo their changes.
SET_VARIABLES = "airflow-set-variables"
# A ConfigMap and a Secret of this name hold the environment of every task, with the settings for mail.
ENVIRONMENT = "airflow-environment"
# This connection leads to the REST API of the Airflow whose DAGs are being moved.
OLD_AIRFLOW = "airflow_api"
# These are the service accounts of tasks, and of those that start pods.
ACCOUNT, POD_ACCOUNT = "airflow-tasks", "airflow-pods"
# This annotation marks a Pipeline whose tasks keep their XComs for later runs.
KEEPS_XCOMS = f"{GROUP}/airflow-keeps-xcoms"
# This one lists the other DAGs whose XComs they pull, separated by commas.
PULLS_FROM = f"{GROUP}/airflow-pulls-from"
# And this one maps each module that made the DAG to a digest of its text, as JSON.
SOURCES = f"{GROUP}/airflow-sources"
# This one lists the tasks of each group whose id is not the start of theirs.
GROUPS = f"{GROUP}/airflow-groups"
# This annotation of a run holds the id that the task which triggered it has chosen.
RUN_ID = f"{GROUP}/airflow-run-id"
# These folders of a project have its policies and its plugins.
SETTINGS_FOLDER, PLUGINS_FOLDER = "config", "plugins"
# This parameter holds what `dag_run.conf` would hold beyond the DAG's params.
CONF = "conf"
# A mapped task's name with this suffix names the task before it that counts its instances.
COUNT = ".count"
PLACEHOLDER = "<<airflow-secrets/{}>>"
XCOMS_PREFIX = "airflow-xcoms-"
_LONGEST_NAME = 63


def unique_name(name: str) -> str:
    """Returns the name for an object whose `object_name` another id has as well."""
    return f"{slug(name, _LONGEST_NAME - 7)}-{digest(name, length=6)}"


def object_name(name: str) -> str:
    """Returns the name of the Pipeline, Pool or Secret for the id of a DAG, pool or connection."""
    plain = slug(name, 250)
    return plain if len(plain) <= _LONGEST_NAME and name.isascii() else unique_name(name)


def variable_key(name: str) -> str:
    """Returns the key under which a ConfigMap or a Secret has a variable."""
    return name if re.fullmatch(r"(?!\.\.|\.$)[-.\w]{1,253}", name, re.ASCII) else unique_name(name)


def xcoms_name(dag: str) -> str:
    """Returns the name of the Secret that keeps a DAG's XComs for later runs and for other DAGs."""
    return XCOMS_PREFIX + unique_name(dag)
