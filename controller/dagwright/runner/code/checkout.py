"""Resolves a ref, and puts that commit's files in the store. It runs nothing of the project."""

import io
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from dagwright.runner.code import LOGIN_PREFIX, archives
from dagwright.runner.code.git import Remote, ignored_in
from dagwright.runner.code.locks import copy_lock
from dagwright.runner.code.sources import first_changed
from dagwright.runner.masking import connection
from dagwright.runner.protocol import Fail

_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_LONGEST_LFS_POINTER = 1024
_WORKING_TREE = "working-tree"

# This checks out the submodules that a place needs, and tells whether there were any.
Fill = Callable[[Path], bool]


def _real(path: Path, fill: Fill) -> Path:
    """Follows links, also into submodules and on from there."""
    while fill(found := Path(os.path.realpath(path))):
        pass
    return found


class _Copier:
    """Copies one folder of a repository so that it stands alone. What a link finds elsewhere in that is copied too."""

    def __init__(self, root: Path, folder: Path, ignored: Collection[Path], fill: Fill) -> None:
        self._root, self._folder, self._ignored, self._fill = root, folder, ignored, fill

    def _link(self, link: Path, to: Path, around: tuple[Path, ...]) -> None:
        found, name = _real(link, self._fill), link.relative_to(self._root)
        if not found.is_relative_to(self._root) or ".git" in found.relative_to(self._root).parts:
            raise Fail(f"{name} is a link to {os.readlink(link)}, which is outside the repository")
        if link.is_relative_to(self._folder) and found.is_relative_to(self._folder):
            to.symlink_to(os.path.relpath(found, link.parent))
        elif found.is_symlink() or any(each.is_relative_to(found) for each in around):
            raise Fail(f"{name} is a link that leads back to itself, through a folder outside spec.code.git.path")
        elif not found.exists():
            raise Fail(f"{name} is a link to {os.readlink(link)}, which does not exist")
        else:
            self.copy(found, to, around)

    def copy(self, path: Path, to: Path, around: tuple[Path, ...] = ()) -> None:
        if path.is_symlink():
            self._link(path, to, around)
        elif path.is_dir():
            to.mkdir()
            for each in path.iterdir():
                if each.name != ".git" and each not in self._ignored:
                    self.copy(each, to / each.name, (*around, path))
        elif path.is_file():
            if path.stat().st_size <= _LONGEST_LFS_POINTER and path.read_bytes().startswith(_LFS_POINTER):
                name = path.relative_to(self._root)
                raise Fail(f"{name} is in Git LFS, which is not supported; commit it as it is, or keep it outside path")
            shutil.copy(path, to)


def _keep(store: archives.Store, key: str, files: Path, lock_file: str | None, commit: str) -> dict[str, Any]:
    about: dict[str, Any] = {"key": key, "commit": commit}
    if (unpinned := copy_lock(files, lock_file, lock := files.with_name("lock"))) is not None:
        about |= {"lock": archives.digest_of(str(lock)), "unpinned": unpinned}
        archives.put(store, f"{key}/lock", str(lock))
    print(f"stored {archives.put(store, f'{key}/files', str(files)):,} bytes")
    store.put(f"{key}/about", io.BytesIO(json.dumps(about).encode()))
    return about


def _known(store: archives.Store, key: str) -> dict[str, Any] | None:
    if not (store.has(f"{key}/about") and store.has(f"{key}/files")):
        return None
    store.get(f"{key}/about", text := io.BytesIO())
    about: dict[str, Any] = json.loads(text.getvalue())
    return about if "lock" not in about or store.has(f"{key}/lock") else None


def run(
    key: str, url: str, ref: str, path: str, lock_file: str | None, built_from: dict[str, str], tree: str | None = None
) -> dict[str, Any]:
    """Returns what the run pins. A local run gives `tree`, a folder that stands in for the repository."""
    store, scratch = archives.own_store(), Path(tempfile.mkdtemp()).resolve()
    fill: Fill = lambda _: False  # noqa: E731
    if tree:
        commit, root = _WORKING_TREE, Path(tree).resolve()
        print(f"using the working tree in {root / path}")
        if known := _known(store, f"{key}/{commit}"):
            return known
        ignored = ignored_in(root, scratch / "git")
    else:
        (scratch / "home").mkdir()
        remote = Remote(url, connection(LOGIN_PREFIX), scratch / "home", root := scratch / "repository")
        ignored, fill = set(), remote.fill
        print(f"{ref} of {url} is commit {(commit := remote.resolve(ref))}")
        if known := _known(store, f"{key}/{commit}"):
            print("the store has it already")
            return known
        remote.check_out(commit)
    folder = _real(root / path, fill)
    if not (folder.is_dir() and folder.is_relative_to(root)) or ".git" in folder.relative_to(root).parts:
        raise Fail(f"{tree or f'commit {commit[:12]}'} has no folder {path!r}, which spec.code.git.path names")
    _Copier(root, folder, ignored, fill).copy(folder, files := scratch / "files")
    if changed := first_changed(files, built_from):
        raise Fail(
            f"{changed} in commit {commit[:12]} is not the one that this Pipeline was built from, so its graph may "
            "differ; run dagwright build on that commit and apply the result, or push what was built"
        )
    return _keep(store, f"{key}/{commit}", files, lock_file, commit)
