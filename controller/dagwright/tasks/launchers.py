"""How the runner gets started in an image: Dagwright's own, or one that has only Python or only bash."""

import base64
import json
import zlib
from functools import cache
from importlib.resources import files

RUNNER_ARGS = ["-P", "-m", "dagwright.runner"]
SOURCE_VARIABLE = "DAGWRIGHT_RUNNER"

# In the order that they import each other.
_CORE = ("protocol", "masking", "reporting", "work", "supervisor")
_BOOT = f"""import base64, json, os, sys, types, zlib
for name, source in json.loads(zlib.decompress(base64.b64decode(os.environ.pop("{SOURCE_VARIABLE}")))):
    module = sys.modules[name] = types.ModuleType(name)
    exec(compile(source, name, "exec"), vars(module))
sys.path[0] = os.getcwd()
sys.exit(module.main())
"""


@cache
def carried_runner() -> tuple[list[str], str]:
    """The command, and the runner's source for its environment. This needs no init container and no volume."""
    sources = [
        (f"dagwright.runner.{name}", files("dagwright.runner").joinpath(f"{name}.py").read_text()) for name in _CORE
    ]
    return ["python3", "-c", _BOOT], base64.b64encode(zlib.compress(json.dumps(sources).encode(), 9)).decode()


@cache
def shell_runner() -> list[str]:
    lines = files("dagwright.runner").joinpath("shell.sh").read_text().splitlines()
    return ["bash", "-c", "\n".join(line for line in lines if not line.startswith("#"))]
