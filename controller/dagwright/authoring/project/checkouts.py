"""Asks Git about the checkout that holds a Pipeline's file."""

import os
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from dagwright.api.problems import listing
from dagwright.authoring.project.ignoring import CannotShip, outside_a_hook
from dagwright.authoring.writing import is_built, text_in


def without_login(url: str) -> str:
    """Leaves the user of an SSH address, which is no secret, and drops all else that could be one."""
    url = re.sub(r"^(https?://)[^/]*@", r"\1", url, flags=re.IGNORECASE)
    return re.sub(r"[?#].*", "", re.sub(r"^(\w+://[^/:@]*):[^/]*@", r"\1@", url))


def _repository_name(url: str) -> str:
    return re.split(r"[/:]", url.rstrip("/"))[-1].removesuffix(".git").lower()


def root_of(file: Path) -> Path | None:
    return next((folder for folder in file.resolve().parents if (folder / ".git").exists()), None)


class Checkout:
    """Each method raises CannotShip if Git fails."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def git(self, *args: str) -> str:
        try:
            done = subprocess.run(["git", *args], cwd=self.root, env=outside_a_hook(), capture_output=True)
        except OSError as error:
            raise CannotShip(f"Git is needed for code, and could not be started: {error.strerror}") from None
        if done.returncode:
            raise CannotShip(f"git {args[0]}: {done.stderr.decode(errors='replace').strip()}")
        return os.fsdecode(done.stdout).rstrip("\n")

    def remotes(self) -> dict[str, str]:
        """Returns each URL as it is configured, before any `insteadOf`, which may add a login."""
        return {name: without_login(self.git("config", f"remote.{name}.url")) for name in self.git("remote").split()}

    def own_remote(self) -> tuple[str, str]:
        """Returns the name and the URL of the remote that the branch is pushed to."""
        remotes = self.remotes()
        tracked = self.git("for-each-ref", "--format=%(HEAD)%(upstream:remotename)", "refs/heads").splitlines()
        names = (
            *(each[1:] for each in tracked if each.startswith("*")),
            "origin",
            *list(remotes) * (len(remotes) == 1),
        )
        if (name := next((each for each in names if each in remotes), None)) is None:
            raise CannotShip(f"{self.root} has no remote named origin; add one, or give code its url")
        return name, remotes[name]

    def _listed(self, *args: str, within: Sequence[str]) -> list[str]:
        return [each for each in self.git(*args, "-z", "--", *within).split("\0") if each]

    def _with_link_targets(self, folder: Path) -> list[str]:
        """Returns the pathspecs of a folder, and of all that its links lead to."""
        places = [folder]
        for place in places:
            for entry in self._listed("ls-files", "--stage", within=[f":(literal){place}"]):
                found = (self.root / entry.partition("\t")[2]).resolve() if entry.startswith("120000 ") else place
                places += [found] * (found.is_relative_to(self.root) and not any(map(found.is_relative_to, places)))
        return [f":(literal){place}" for place in places]

    def pushed_commit(self, folder: Path, remote: str) -> str:
        """Returns the last commit that changed the folder, which must be as it is here.

        YAML that was built does not count, or committing it would make it out of date.
        """
        within = self._with_link_targets(folder)
        files = self._listed("ls-files", "--cached", "--others", "--exclude-standard", within=within)
        built = (name for name in files if name.endswith(".yaml") and is_built(text_in(self.root / name)))
        within += [f":(exclude,literal){name}" for name in built]
        if changed := [
            each[3:] for each in self._listed("status", "--porcelain", "--no-renames", "-uall", within=within)
        ]:
            raise CannotShip(f"{listing(changed)} would not be in the commit; commit and push first")
        commit = self.git("log", "-1", "--format=%H", "--", *within)
        if not (commit and self.git("for-each-ref", "--count=1", "--contains", commit, f"refs/remotes/{remote}")):
            raise CannotShip(f"commit {commit[:12]} is on no branch of {remote}, so no pod could fetch it; push first")
        return commit

    def is_of(self, url: str) -> bool:
        """Only the last part of the URL counts, as a fork or a mirror has another owner or host."""
        remotes = self.remotes().values()
        return not remotes or "{{" in url or _repository_name(url) in map(_repository_name, remotes)


def working_tree(file: Path, url: str, path: str) -> Path | None:
    """Returns the folder that stands in for the repository, if the file lies in it."""
    if root := root_of(file):
        return root if Checkout(root).is_of(url) else None
    folders = file.resolve().parents
    return next((each for each in folders if (each / path).is_dir()), None) if "{{" not in path else None


def named_tree(folder: Path, path: str) -> Path:
    """Returns the folder that stands in for the repository. The user may have named that, or the folder at `path`."""
    folder, parts = folder.resolve(), Path(path).parts
    is_at_path = parts and not (folder / path).is_dir() and folder.parts[-len(parts) :] == parts
    return folder.parents[len(parts) - 1] if is_at_path else folder
