"""Fetches a pipeline's code, builds its environments, and gives both to a task.

Below the key of a commit, the store has its `files`, its `lock` with all that this includes, and `about`. Below the key
of an environment it has one archive for each platform.
"""

# This is a part of every key, so a change to what is stored needs another number.
FORMAT = 1
CHECK_OUT = "dagwright.runner.code.checkout:run"
BUILD = "dagwright.runner.code.building:run"
# The keys of the Git connection reach the checkout's pod under this prefix.
LOGIN_PREFIX = "DAGWRIGHT_GIT_"
COMMIT_VARIABLE = "DAGWRIGHT_COMMIT"
# A build in a user's image finds uv here.
TOOLS_FOLDER = "/dagwright/tools"
# A build gives a key with this ending if the store did not take requirements, which the tasks then install.
UNSTORED = "/unstored"
# In the archive of a lock, this file says how to install it.
PLAN_FILE = ".dagwright-plan.json"
