"""Builds the names that Dagwright gives to things in a cluster."""

import re
from datetime import UTC, datetime

from dagwright.runner.naming import digest as digest
from dagwright.runner.naming import label_value as label_value
from dagwright.runner.naming import slug as slug

GROUP = "dagwright.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"

# Each is a label, which may be shortened, and on pods also an annotation that holds the full name.
PIPELINE = f"{GROUP}/pipeline"
DATASET = f"{GROUP}/dataset"
RUN = f"{GROUP}/run"
TASK = f"{GROUP}/task"

ATTEMPT = f"{GROUP}/attempt"
POOL = f"{GROUP}/pool"
# On the pods of items: the positions, separated by dots. On those of callbacks: the event.
INDEX = f"{GROUP}/index"
CALLBACK = f"{GROUP}/callback"
WORKSPACE = f"{GROUP}/workspace"
ACTIVE = f"{GROUP}/active"
# On a pod that was started ahead, until it has taken its job: a digest of the pod as it was asked for.
AHEAD = f"{GROUP}/ahead"
REVISION = f"{GROUP}/revision"
# On runs that Dagwright created: what made them, and for a backfill which one.
TRIGGER = f"{GROUP}/trigger"
BACKFILL = f"{GROUP}/backfill"
# On the ConfigMap that owns what a teardown needs.
ANCHOR = f"{GROUP}/anchor"
# On pods that have left the controller's watch.
OUTCOME = f"{GROUP}/outcome"

RUN_UID = f"{GROUP}/run-uid"
BRANCH = f"{GROUP}/branch"
# The object's own UID, which a copy from a backup no longer has.
OWN_UID = f"{GROUP}/uid"
PINNED_AT = f"{GROUP}/pinned-at"
# On the Lease, while its holder cannot work: "offered", and then "wanted" by a standby.
HANDOVER = f"{GROUP}/handover"
PAUSED = f"{GROUP}/paused"
INTERVAL = f"{GROUP}/interval"
BACKFILL_UID = f"{GROUP}/backfill-uid"
IGNORE_PAST = f"{GROUP}/ignore-past"
# On a Pipeline whose PipelineState was deleted: the tick that its schedule goes on from.
RESUME_AFTER = f"{GROUP}/resume-after"
# On a child run: the task that started it, without its last index, and that index if it is an item of a forEach.
PARENT_TASK = f"{GROUP}/parent-task"
PARENT_INDEX = f"{GROUP}/parent-index"
# On such an item's run, if all items are for one pipeline and date: those that had yet to succeed when it was made.
SIBLINGS = f"{GROUP}/siblings"
# On a child run: the UID of its first ancestor.
ROOT_UID = f"{GROUP}/root-uid"
# The finalizer that keeps a deleted run until its teardown has ended.
TEARDOWN_FINALIZER = f"{GROUP}/teardown"
# On pods: the entry in the run's status.
INSTANCE = f"{GROUP}/instance"
# On the pods of a run that was given its date. They also have the run's BACKFILL_UID and PARENT_UID.
LOGICAL_DATE = f"{GROUP}/logical-date"
# On runs that another run started.
PARENT = f"{GROUP}/parent"
PARENT_UID = f"{GROUP}/parent-uid"
DEPTH = f"{GROUP}/depth"
AWAITED = f"{GROUP}/awaited"
# The attempt of the parent's task that made it.
PARENT_ATTEMPT = f"{GROUP}/parent-attempt"
# The Pipelines of the runs above it, separated by commas.
ANCESTORS = f"{GROUP}/ancestors"
# On the run of an event: its trigger and the digest of its id, and that id for people to read.
EVENT = f"{GROUP}/event"
EVENT_ID = f"{GROUP}/event-id"
# On a run that datasets have started: its trigger, and the version of each.
UPDATES = f"{GROUP}/updates"
# On the run that is one check of a poll: its cursor, as JSON text.
CURSOR = f"{GROUP}/cursor"
# On the first run after a schedule in Tick mode was edited: the last tick before that.
SINCE = f"{GROUP}/since"
# On runs that Elasticsearch and the store have, with their logs.
ARCHIVED = f"{GROUP}/archived"
STORED = f"{GROUP}/stored"
RELEASED_AT = f"{GROUP}/released-at"
# Velero leaves out what has this label. A restored pod would run again.
NO_BACKUP = "velero.io/exclude-from-backup"

FINALIZER = f"{GROUP}/outcome"

# The key of a pinned definition in its ConfigMap.
REVISION_KEY = "revision.json"
# The name of the one StorePass in a namespace.
STORE_PASS = "dagwright"
# The container of a task's pod that does the work.
MAIN = "main"
# The init container that fetches the code for a task with no Python runner.
UNPACKER = "dagwright-code"
# What the variables that configure the archive start with.
ARCHIVE_PREFIX = "DAGWRIGHT_ARCHIVE_"


def pod_name(run_name: str, run_uid: str, task: str, attempt: int, salt: str = "") -> str:
    """The same attempt always gets the same name, so the API server refuses to start it twice."""
    readable = f"{slug(run_name, 28)}-{slug(task, 50)}"[: 51 - len(str(attempt))].rstrip("-")
    return f"{readable}-{attempt}-{digest(run_uid, task, attempt, salt)}"


def shortened(owner: str) -> str:
    """Leaves room to add to an object's name."""
    return owner if len(owner) <= 200 else f"{owner[:189].rstrip('.-')}-{digest(owner)}"


def dated_name(owner: str, logical_date: datetime, salt: str = "") -> str:
    """The same date always gets the same name, so the API server refuses a second run for it."""
    dated = f"{shortened(owner)}-{logical_date.astimezone(UTC):%Y%m%d-%H%M%S}"
    return dated + (f"-{digest(salt, length=5)}" if salt else "")


def connection_prefix(secret: str) -> str:
    """Returns the prefix of a connection's keys in the environment."""
    return re.sub(r"\W", "_", secret).upper() + "_"
