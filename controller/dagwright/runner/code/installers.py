"""Has pip and uv install into a virtual environment that sees none of the image's packages."""

from __future__ import annotations

import collections
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dagwright.runner.code import TOOLS_FOLDER
from dagwright.runner.protocol import Fail, TaskError

_KEPT_LINES = 200
_MAY_PASS = re.compile(
    r"(?i)Retrying \(|connection ?(error|reset|refused|broken)|timed? ?out|dns error|error sending request|"
    r"(HTTP|status)\D{0,20}(429|5\d\d)|too many 5\d\d"
)
_OF_THE_INDEX = re.compile(r"Retrying \(|401 Error|is not a trusted or secure host")
# These would send packages elsewhere, or have a lock installed otherwise than it is written.
_NOT_PASSED_ON = re.compile(
    r"DAGWRIGHT_.*|PYTHON(PATH|HOME|USERBASE)|VIRTUAL_ENV|PIP_(TARGET|PREFIX|ROOT|PYTHON)|"
    r"UV_(FROZEN|LOCKED|NO_SYNC|PYTHON|PROJECT|SYSTEM_PYTHON|MANAGED_PYTHON|COMPILE_BYTECODE)"
)
_INDEXES_OF_UV = re.compile(r"UV_((EXTRA_)?INDEX_URL|(DEFAULT_)?INDEX|FIND_LINKS)")
# uv reads none of pip's variables.
_FOR_UV = {
    "PIP_INDEX_URL": "UV_INDEX_URL",
    "PIP_EXTRA_INDEX_URL": "UV_EXTRA_INDEX_URL",
    "PIP_TRUSTED_HOST": "UV_INSECURE_HOST",
    "PIP_CERT": "SSL_CERT_FILE",
    "PIP_PROXY": "ALL_PROXY",
}


class InstallerFailed(TaskError):
    """Reports a failure of pip or uv that may pass."""


def _cause(lines: Sequence[str]) -> str:
    """Picks what explains a failure from the end of an installer's output."""
    errors = [line[7:] for line in lines if line.startswith("ERROR: ") and "for help visit" not in line]
    network = [re.sub(r".*broken by |WARNING: ", "", line) for line in lines if _OF_THE_INDEX.search(line)][-1:]
    start = max((at for at, line in enumerate(lines) if re.match(r"error: |\s*\xd7 ", line)), default=-1)
    return "; ".join([*errors[-1:], *network]) if errors else " ".join(" ".join(lines[start:][:6]).split())


def _pip_alone(folder: Path) -> Path:
    """Returns an entry for PYTHONPATH that has pip and nothing else."""
    if (found := importlib.util.find_spec("pip")) and found.origin:
        folder.mkdir()
        (folder / "pip").symlink_to(Path(found.origin).parent)
        return folder
    if bundled := sorted(Path(os.__file__).parent.glob("ensurepip/_bundled/pip-*.whl")):
        return bundled[-1]
    raise Fail("the image has no pip, which installs requirements")


class Installers:
    def __init__(self, environment: Path, project: Path, scratch: Path) -> None:
        self._environment, self._project, self._scratch = environment, project, scratch
        self._variables = {name: value for name, value in os.environ.items() if not _NOT_PASSED_ON.fullmatch(name)}
        self._pip: Path | None = None
        self.python = str(environment / "bin/python")

    def _run(self, command: Sequence[str], variables: Mapping[str, str], failure: str) -> None:
        lines = collections.deque[str](maxlen=_KEPT_LINES)
        options: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "errors": "replace"}
        with subprocess.Popen(command, cwd=self._project, env=variables, **options) as process:
            for line in process.stdout or ():
                print(line, end="")
                lines.append(line.rstrip())
        if process.returncode < 0:
            raise InstallerFailed(f"{failure}: it was killed, perhaps for lack of memory; see resources.limits")
        if process.returncode:
            may_pass = any(map(_MAY_PASS.search, lines))
            raise (InstallerFailed if may_pass else Fail)(f"{failure}: {_cause(list(lines))}")

    def create(self) -> None:
        command = [os.path.realpath(sys.executable), "-m", "venv", "--without-pip", str(self._environment)]
        self._run(command, self._variables, "Python could not make a virtual environment")

    def pip(self, what: str, *args: str) -> None:
        self._pip = self._pip or _pip_alone(self._scratch / "pip")
        options = ["--disable-pip-version-check", "--no-input", "--no-compile", "--no-warn-script-location"]
        variables = {"PIP_NO_CACHE_DIR": "1"} | self._variables | {"PYTHONPATH": str(self._pip), "PIP_USER": "0"}
        command = [self.python, "-I", str(self._pip / "pip"), "install", *options, "--progress-bar=off", *args]
        self._run(command, variables, f"pip could not install {what}")

    def own_package(self, package: Mapping[str, Any], uv: Sequence[str], variables: Mapping[str, str]) -> None:
        """Installs the scripts and the metadata of the project itself, as a wheel that has no modules."""
        name = f"{re.sub(r'[-_.]+', '_', package['name'])}-{package['version']}"
        points = package["entryPoints"].items()
        files = {
            "METADATA": f"Metadata-Version: 2.1\nName: {package['name']}\nVersion: {package['version']}\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "entry_points.txt": "".join(
                f"[{group}]\n" + "".join(f"{key} = {value}\n" for key, value in each.items()) for group, each in points
            ),
        }
        files["RECORD"] = "".join(f"{name}.dist-info/{file},,\n" for file in (*files, "RECORD"))
        with zipfile.ZipFile(path := self._scratch / f"{name}-py3-none-any.whl", "w") as wheel:
            for file, text in files.items():
                wheel.writestr(f"{name}.dist-info/{file}", text)
        self._run([*uv, "pip", "install", "--no-deps", str(path)], variables, "uv could not install the project")

    def uv(self, plan: Mapping[str, Any]) -> None:
        folders = os.pathsep.join([TOOLS_FOLDER, sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
        if (program := shutil.which("uv", path=folders)) is None:
            raise Fail("uv.lock is installed by uv, which is not on the PATH here")
        uv = [program, "--no-progress", "--color=never", "--no-python-downloads"]
        variables = {"UV_CACHE_DIR": str(self._scratch / "cache"), "UV_LINK_MODE": "copy"} | self._variables
        variables |= {ours: variables[of] for of, ours in _FOR_UV.items() if of in variables and ours not in variables}
        variables |= {"UV_PYTHON": self.python, "UV_PROJECT_ENVIRONMENT": str(self._environment)}
        # To uv, a lock is also stale if it names another index than a mirror's.
        plain = {name: value for name, value in variables.items() if not _INDEXES_OF_UV.fullmatch(name)}
        stale = "uv.lock does not fit pyproject.toml or this Python; run uv lock, and commit it"
        self._run([*uv, "lock", "--check", *["--offline"] * plan["checksOffline"]], plain, stale)
        chosen, failure = ["--frozen", "--no-dev"], "uv could not install uv.lock"
        if variables.keys() & {"UV_INDEX_URL", "UV_DEFAULT_INDEX"}:
            # The lock has PyPI's own addresses. The mirror must give files with the same hashes.
            public, others = str(self._scratch / "public.txt"), [f"--no-emit-package={x}" for x in plan["private"]]
            self._run([*uv, "export", "--quiet", *chosen, *others, "--output-file", public], plain, failure)
            exactly = ["--no-config", "--no-deps", "--require-hashes", "--index-strategy=unsafe-first-match"]
            self._run([*uv, "pip", "install", *exactly, "--requirement", public], variables, failure)
        self._run([*uv, "sync", *chosen, "--no-editable", "--no-install-project"], variables, failure)
        if plan["package"]:
            self.own_package(plan["package"], uv, variables)
