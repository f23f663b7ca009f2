"""Runs as the init container of a task that has no Python runner, and fills the folder that the task gets."""

import sys
from pathlib import Path

from dagwright.runner.code import archives
from dagwright.runner.code.receiving import unpack_code
from dagwright.runner.protocol import TERMINATION_LOG, Lacking, TaskError, ending_report

key, folder, given = sys.argv[1:]
# The kubelet keeps the real files of a ConfigMap in this folder.
mounted = Path(given, "..data")
files = {str(each.relative_to(mounted)): each.read_bytes().decode() for each in mounted.rglob("*") if each.is_file()}
try:
    unpack_code(archives.own_store(), {"key": key, "files": files}, folder)
except (TaskError, OSError) as error:
    print(error, file=sys.stderr)
    lacks = {"lacks": error.told} if isinstance(error, Lacking) else {}
    Path(TERMINATION_LOG).write_bytes(ending_report(f"the code could not be unpacked: {error}", **lacks))
    sys.exit(1)
