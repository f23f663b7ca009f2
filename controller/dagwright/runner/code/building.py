"""Builds an environment and puts it in the store. It runs in the image of the tasks that will use it."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
from hashlib import sha256
from importlib import metadata
from pathlib import Path

from dagwright.runner.code import PLAN_FILE, UNSTORED, archives
from dagwright.runner.code.installers import InstallerFailed, Installers
from dagwright.runner.code.platform import platform_name
from dagwright.runner.code.receiving import MANIFEST
from dagwright.runner.protocol import Fail, TaskError

# Each takes memory, and a pod sees all the cores of its node.
_MOST_COMPILERS = 4


def _site_of(environment: Path) -> Path:
    return next(environment.glob("lib/*/site-packages"))


def _installed(environment: Path) -> dict[str, str]:
    """Returns each package as `name==version`, with where it came from if that is not an index."""
    found = metadata.distributions(path=[str(_site_of(environment))])
    return dict(sorted((f"{x.metadata['Name']}=={x.version}", x.read_text("direct_url.json") or "") for x in found))


def _install_lock(installers: Installers, project: Path, lock: str) -> None:
    if archives.digest_of(str(project)) != lock:
        raise Fail("the lock in the store is not the one that the run has pinned")
    plan = json.loads((project / PLAN_FILE).read_text())
    if plan["file"] == "uv.lock":
        installers.uv(plan)
    else:
        installers.pip(plan["file"], "--requirement", f"./{plan['file']}")


def _finish(environment: Path, python: str, requirements: list[str], *, is_locked: bool) -> None:
    site, workers = _site_of(environment), min(os.cpu_count() or 1, _MOST_COMPILERS)
    # Packages hold templates and code for other Pythons, which do not compile.
    options = ["-qq", f"-j{workers}", "--invalidation-mode=timestamp"]
    subprocess.run([python, "-I", "-W", "ignore", "-m", "compileall", *options, site], check=False)
    about = {"builtIn": str(environment), "site": str(site.relative_to(environment))}
    (environment / MANIFEST).write_text(json.dumps(about | {"requirements": requirements, "locked": is_locked}))


def _build(key: str, code: str | None, lock: str | None, requirements: list[str], unpinned: bool) -> str:
    store, platform, made = archives.own_store(), platform_name(), f"{key}/pinned"
    if not unpinned and store.has(f"{made}/{platform}"):
        print("the store has this environment already")
        return made
    scratch = Path(tempfile.mkdtemp()).resolve()
    environment, project = scratch / "environment", scratch / "project"
    project.mkdir()
    (installers := Installers(environment, project, scratch)).create()
    if lock:
        archives.get(store, f"{code}/lock", str(project), "code")
        _install_lock(installers, project, lock)
    if requirements:
        (locked := scratch / "locked.txt").write_text("\n".join(_installed(environment)))
        what = "the requirements" + " beside the locked versions" * bool(lock)
        installers.pip(what, *(["--constraint", str(locked)] if lock else []), "--", *requirements)
    packages = _installed(environment)
    print(f"installed {', '.join(packages) or 'nothing'}")
    if unpinned:
        print("a requirement has no == version, so each run installs again; pin them all to build only once")
        made = f"{key}/{sha256(repr(packages).replace(str(scratch), '').encode()).hexdigest()[:24]}"
    if not store.has(f"{made}/{platform}"):
        _finish(environment, installers.python, requirements, is_locked=bool(lock))
        print(f"stored {archives.put(store, f'{made}/{platform}', str(environment)):,} bytes for {platform}")
    return made


def run(key: str, code: str | None, lock: str | None, requirements: list[str], unpinned: bool) -> dict[str, str]:
    """Returns the key below which tasks find the environment. With open versions, that depends on which it got."""
    try:
        return {"key": _build(key, code, lock, requirements, unpinned)}
    except TaskError as error:
        if lock or isinstance(error, (Fail, InstallerFailed)):
            raise
        print(f"{error}; each task will install the requirements itself")
        return {"key": key + UNSTORED}
