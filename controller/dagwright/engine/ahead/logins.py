"""Tells whether a task holds a login of its own, with which it could change a Secret that a later task reads."""

import re

from dagwright.api.fields import Json
from dagwright.api.task import Task

_NAMES_A_SECRET = re.compile(r"'secret(Ref|KeyRef|ProviderClass)?':")


def may_hold_a_login(task: Task, clusters: Json) -> bool:
    """Any Secret may be a kubeconfig or a token. `clusters` is the pod template of the cluster."""
    if not (task.bash or task.python or task.container or task.http):
        return False
    sources = [task.pod_template, clusters, [each.value_from for each in task.env]]
    return bool(task.connections or (task.http and task.http.secret) or _NAMES_A_SECRET.search(str(sources)))


def accepts_early_secrets(task: Task) -> bool:
    """Writing `startAhead: true` says that no earlier task changes the task's Secrets."""
    return task.start_ahead and "start_ahead" in task.model_fields_set
