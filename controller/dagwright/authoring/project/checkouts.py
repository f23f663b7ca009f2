"""Asks Git about the checkout that holds a Pipeline's file."""

import os
import re
import subprocess
from pathlib import Path

from dagwright.authoring.project.ignoring import CannotShip, outside_a_hook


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
