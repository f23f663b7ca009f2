"""Asks Git what it ignores, also in a project that has `.gitignore` files and is no checkout."""

import os
import shutil
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

# Git sets these for a hook, and they would be wrong in any other folder.
_OF_A_HOOK = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX", "GIT_COMMON_DIR")


class CannotShip(Exception):
    """Says why a file cannot go into a manifest."""


def outside_a_hook() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _OF_A_HOOK}


def _git(folder: Path, *args: str, given: bytes = b"") -> bytes:
    if shutil.which("git") is None:
        raise CannotShip(f"Git is needed to tell which files of {folder} it ignores; install git")
    done = subprocess.run(["git", *args], cwd=folder, env=outside_a_hook(), input=given, capture_output=True)
    # check-ignore exits 1 if nothing is ignored.
    if done.returncode > 1:
        raise CannotShip(f"Git cannot tell which files of {folder} it ignores: {os.fsdecode(done.stderr).strip()}")
    return done.stdout


def _ask(tree: Path, paths: Iterable[Path]) -> set[Path]:
    # The ./ keeps Git from reading a name as a pattern.
    given = b"".join(os.fsencode(f"./{path.relative_to(tree)}") + b"\0" for path in paths)
    if (tree / ".git").exists():
        answer = _git(tree, "check-ignore", "--stdin", "-z", given=given)
    else:
        with tempfile.TemporaryDirectory() as empty:
            _git(tree, "init", "--quiet", "--bare", "--template=", empty)
            answer = _git(tree, f"--git-dir={empty}", "--work-tree=.", "check-ignore", "--stdin", "-z", given=given)
    return {tree / os.fsdecode(name) for name in answer.split(b"\0") if name}


def _tree_of(folder: Path, within: Path | None) -> Path | None:
    """Returns the folder from which the rules for this one start."""
    above = [folder, *folder.parents]
    above = above[: above.index(within) + 1] if within in above else above
    checkout = next((each for each in above if (each / ".git").exists()), None)
    return checkout or next((each for each in reversed(above) if (each / ".gitignore").is_file()), None)


def ignored(paths: Iterable[Path], within: Path | None = None) -> set[Path]:
    """Returns the paths that Git ignores. With `within`, no rule counts that is written above that folder."""
    by_folder, by_tree = defaultdict(list), defaultdict[Path, dict[Path, Path]](dict)
    for path in paths:
        by_folder[path.parent].append(path)
    for folder, members in by_folder.items():
        if tree := _tree_of(real := folder.resolve(), within):
            by_tree[tree] |= {real / path.name: path for path in members}
    return {asked[real] for tree, asked in by_tree.items() for real in _ask(tree, asked)}
