"""Lists the reasons that the engine gives in status. Kubernetes' own, such as `ImagePullBackOff`, stay text."""

from dataclasses import dataclass
from enum import StrEnum

from dagwright.api.run import Awaited, Phase


class Reason(StrEnum):
    # A task waits.
    STARTING = "Starting"
    WAITING_FOR_UPSTREAM = "WaitingForUpstream"
    WAITING_FOR_SLOT = "WaitingForSlot"
    WAITING_FOR_POOL = "WaitingForPool"
    POOL_NOT_FOUND = "PoolNotFound"
    WAITING_FOR_PAST = "WaitingForPast"
    WAITING_FOR_TIME = "WaitingForTime"
    WAITING_FOR_PIPELINE = "WaitingForPipeline"
    WAITING_FOR_CHILD = "WaitingForChild"
    WAITING_FOR_APPROVAL = "WaitingForApproval"
    WAITING_FOR_TEARDOWN = "WaitingForTeardown"
    WAITING_FOR_QUOTA = "WaitingForQuota"
    WAITING_FOR_API = "WaitingForAPI"
    WAITING_FOR_STORE = "WaitingForStore"
    WAITING_FOR_PREPARATION = "WaitingForPreparation"
    WAITING_FOR_BUILD = "WaitingForBuild"
    NOT_YET = "NotYet"
    STOPPING = "Stopping"
    CHECKING_OUTPUT = "CheckingOutput"
    WATCHING_AGAIN = "WatchingAgain"
    DELETING_OBJECT = "DeletingObject"
    POD_VANISHED = "PodVanished"

    # A task or a run is told to stop.
    CANCELLED = "Cancelled"
    CLEARED = "Cleared"
    SET_UP_CLEARED = "SetUpCleared"
    MARKED_SUCCEEDED = "MarkedSucceeded"
    MARKED_FAILED = "MarkedFailed"
    DISRUPTED = "Disrupted"
    TIMEOUT = "Timeout"
    START_TIMEOUT = "StartTimeout"
    SENSOR_TIMEOUT = "SensorTimeout"
    RUN_TIMEOUT = "RunTimeout"

    # A task ends without running.
    UPSTREAM_FAILED = "UpstreamFailed"
    TRIGGER_RULE_NOT_MET = "TriggerRuleNotMet"
    BRANCH_NOT_TAKEN = "BranchNotTaken"
    NOT_LATEST = "NotLatest"
    SHORT_CIRCUIT = "ShortCircuit"
    WHEN_FALSE = "WhenFalse"
    NO_ITEMS = "NoItems"
    GROUP_NOT_RUN = "GroupNotRun"
    NOTHING_TO_TEAR_DOWN = "NothingToTearDown"
    REMOVED = "Removed"

    # An attempt ends.
    APPROVED = "Approved"
    REJECTED = "Rejected"
    # The task of an imported DAG raised an exception, and has run its Airflow callbacks itself.
    AIRFLOW_ERROR = "AirflowError"
    INVALID_TASK = "InvalidTask"
    INVALID_OUTPUT = "InvalidOutput"
    INPUT_CHANGED = "InputChanged"
    PREPARATION_FAILED = "PreparationFailed"
    NOT_IN_STORE = "NotInStore"
    REUSED = "Reused"
    INTERRUPTED = "Interrupted"
    NOT_RUN = "NotRun"
    OUT_OF_MEMORY = "OOMKilled"
    POD_LOST = "PodLost"
    ITEM_FAILED = "ItemFailed"
    ALL_SKIPPED = "AllSkipped"
    CHILD_FAILED = "ChildFailed"
    CHILD_REFUSED = "ChildRefused"
    AWAITED_FAILED = "AwaitedFailed"
    AWAITED_WAS_SKIPPED = "AwaitedWasSkipped"

    # A run is queued.
    WAITING_FOR_RUN_SLOT = "WaitingForRunSlot"
    WAITING_FOR_SAME_DATE = "WaitingForSameDate"
    WAITING_FOR_DATASET = "WaitingForDataset"
    PAUSED = "Paused"
    PIPELINE_NOT_FOUND = "PipelineNotFound"
    PIPELINE_INVALID = "PipelineInvalid"
    VARS_NOT_FOUND = "VarsNotFound"
    FILES_NOT_FOUND = "FilesNotFound"
    REVISION_REFUSED = "RevisionRefused"
    WORKSPACE_REFUSED = "WorkspaceRefused"
    RUN_REFUSED = "RunRefused"
    REOPENED = "Reopened"
    RESTORED = "Restored"

    # A run goes on or ends.
    RUNNING = "Running"
    WAITING_TO_RETRY = "WaitingToRetry"
    SUCCEEDED = "Succeeded"
    TASK_FAILED = "TaskFailed"
    INVALID_SPEC = "InvalidSpec"
    DATASET_TIMEOUT = "DatasetTimeout"
    DEADLOCK = "Deadlock"
    REVISION_LOST = "RevisionLost"


# Every task passes through these, so they are never given as why a run is held up.
ROUTINE = frozenset(
    {None, Reason.STARTING, Reason.WAITING_FOR_UPSTREAM, Reason.WAITING_FOR_SLOT, Reason.WAITING_FOR_PREPARATION}
)
# These are the waits of a task with no open pod that its entry keeps a record of.
RECORDED_WAITS = frozenset({Reason.POOL_NOT_FOUND, *(each for each in Reason if each.startswith("WaitingFor"))})
RECORDED_WAITS -= {Reason.WAITING_FOR_UPSTREAM}
# A task with one of these may wait for ever unless someone helps. So may one whose pod Kubernetes cannot start.
NEEDS_HELP = frozenset(
    {
        Reason.POOL_NOT_FOUND,
        Reason.WAITING_FOR_QUOTA,
        Reason.WAITING_FOR_API,
        Reason.WAITING_FOR_STORE,
        Reason.POD_VANISHED,
    }
)
# A task with one of these is ready, and lacks only a slot.
FOR_A_SLOT = frozenset({Reason.WAITING_FOR_SLOT, Reason.WAITING_FOR_POOL, Reason.POOL_NOT_FOUND})
# A run that is queued for one of these is not in line for a slot.
OUT_OF_LINE = frozenset({Reason.WAITING_FOR_DATASET, Reason.PAUSED})
# A task that is stopped for one of these runs again.
RESTARTS = frozenset({Reason.CLEARED, Reason.SET_UP_CLEARED})
# A task that is stopped for one of these ends in that phase.
MARKS: dict[str | None, Phase] = {Reason.MARKED_SUCCEEDED: Phase.SUCCEEDED, Reason.MARKED_FAILED: Phase.FAILED}


@dataclass(frozen=True)
class Hold:
    """Says why a task or a run cannot go on yet."""

    reason: Reason
    message: str
    awaited: Awaited | None = None
    # This is true if the cause must be polled, as no watch reports its end.
    recheck: bool = False
