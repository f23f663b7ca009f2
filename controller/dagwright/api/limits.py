"""Sizes past which Dagwright refuses. Most follow from etcd's 1.5 MiB for an object and 1 MiB for a ConfigMap."""

from datetime import timedelta

KIB = 1024
MIB = 1024 * KIB

# Lists and maps in a resource can be nested this deep.
NESTING = 128
TASKS = 10_000
# A run with more has its status packed until it ends.
UNPACKED_TASKS = 250
TASK_NAME_CHARACTERS = 250
ALL_TASK_NAMES_BYTES = 250 * KIB
DEFINITION_BYTES = 900 * KIB
# The definition with its variables, which a run pins in one ConfigMap.
REVISION_BYTES = 1000 * KIB
# What one attempt is given, compressed: its arguments, large variables and the files.
INPUT_BYTES = 1000 * KIB
PARAMS_BYTES = 64 * KIB
# The work of merging and checking one definition, or a run's parameters, in the units of `engine/effort.py`.
CHECKING_STEPS = 3_000_000
# The same for all that a YAML file holds. A file of over FILE_BYTES gets more for each further byte.
FILE_STEPS = 4_000_000
FILE_BYTES = 3 * MIB
FILE_STEPS_PER_BYTE = 20
# The characters of a value, times the places in its pattern that one of them could match.
MATCHING_STEPS = 16_000_000
EXPRESSION_CHARACTERS = 2000
# With these, and values nested up to NESTING, an expression stays within Python's 1,000 frames.
EXPRESSION_DEPTH = 250
EXPRESSION_BRACKETS = 40

INLINE_OUTPUT_BYTES = 4 * KIB
ALL_INLINE_OUTPUTS_BYTES = 96 * KIB
ALL_STORED_OUTPUTS_BYTES = 32 * MIB
MESSAGE_CHARACTERS = 1000
STATUS_BYTES = 1200 * KIB
# What a runner posts. A larger output gets through by the log.
REPORT_BYTES = MIB

BASES = 10
BACKFILL_INTERVALS = 100_000
OUTCOME_SPANS = 1000
OUTCOME_BYTES = 256 * KIB
FINISHED_PODS = 2000
LOG_TAIL_BYTES = 8 * KIB
# A workspace with no `keep` is freed this long after its run has succeeded.
WORKSPACE_AFTER_SUCCESS = timedelta(hours=1)
# What has finished waits this long for the archive before it gives way to a quota.
ARCHIVE_PATIENCE = timedelta(seconds=30)
# Of a log that is longer, the archive gets this much and the last lines.
LOG_BYTES = 1024 * MIB
# After an outage of this length, pruning goes on while more runs than this wait for the archive.
LONG_OUTAGE = timedelta(hours=1)
RUNS_HELD_IN_AN_OUTAGE = 10_000
# The controller remembers this many runs that were deleted in an outage.
DELETED_RUNS_HELD = 1000
ITEMS = 100_000
# Items of a run that have started and not ended, such as sensors between checks.
LIVE_ITEMS = 1000
GATHERED_INLINE_BYTES = 16 * KIB
GATHERED_PARTS = 1000
# A run can have this many different environments.
ENVIRONMENTS = 50
NESTED_GROUPS = 4
# Each item of such a group has an entry in status for every one of them.
TASKS_IN_AN_ITEM = 250
# The edges that are walked to find what lies between each teardown and its set-ups.
TEARDOWN_STEPS = 2_000_000
NESTED_RUNS = 10
# These count the runs that a run's children start, and theirs. The second is for a pipeline that starts itself.
DESCENDANTS = 10_000
RECURSIVE_DESCENDANTS = 1000
# This many fit in a run's spec. Those that have been answered make room for new ones.
REQUESTS = 200
# A run that has given this many answers can only be cancelled.
ANSWERS = 10_000
# A run's timeline has this many entries, and an entry or a run this many waits.
TIMELINE = 100
WAITS = 20
# This many failed items of a `forEach` keep their message.
ITEM_FAILURES = 2000
# A run that is deleted has this long for its teardowns.
TEARDOWN_AFTER_DELETION = timedelta(minutes=30)

# A pipeline can name this many datasets in `produces`, and as many in `needs` or in a trigger.
DATASETS = 1000
NEEDS = 100
# This many runs of one pipeline can wait for data before no more are made.
RUNS_WAITING_FOR_DATA = 500
# A timeline that changes more often than this forgets its oldest part. So do those that pass the sizes below.
TIMELINE_STEPS = 200_000
COVERAGE_BYTES = 900 * KIB
INPUTS_BYTES = 256 * KIB
# A Dataset's spec can hold this many updates. Past half of that, the oldest that have been answered are taken out.
UPDATES = 200
TRIGGERS = 10
# A pipeline remembers this many ids of events.
EVENT_IDS = 25_000
EVENT_ID_CHARACTERS = 1024
CURSOR_BYTES = 4 * KIB
WEBHOOK_BYTES = 256 * KIB
# The webhooks of one pipeline take this many requests at once, and then this many a second, in each replica.
WEBHOOK_BURST = 100
WEBHOOK_RATE = 10
# The receiver gives up on a request after this long.
WEBHOOK_TIME = timedelta(seconds=20)
REMEMBERED_NAMES = 16
REMEMBERED_BYTES = 4 * KIB
ALL_REMEMBERED_BYTES = 160 * KIB
