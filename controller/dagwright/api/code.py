"""Defines where a Pipeline's code comes from, and what a run pins of it."""

import re

from pydantic import Field

from dagwright.api.fields import Spec, Status, TemplatedName, field_check

_HOST = r"(\w[-\w.]*|\[[\da-fA-F:]+\])"
_USER = r"(\w[-\w.]*@)?"
_URL = rf"(https?://|ssh://{_USER}){_HOST}(:\d+)?/\S+|{_USER}{_HOST}:(?![-:]|//)\S+"
_LONGEST = 1000


def _check_relative(path: str, example: str) -> None:
    if len(path) > _LONGEST or path.startswith("/") or ".." in path.split("/") or re.search(r"[\0-\x1f\\]", path):
        raise ValueError(f"{path!r:.100} must be a relative path with no '..', such as {example}")


class Git(Spec):
    url: str = Field(description="The repository, as `https://HOST/PATH`, `ssh://USER@HOST/PATH` or `USER@HOST:PATH`.")
    ref: str = Field("HEAD", description="A branch, a tag or a whole commit id. Unset, it is the default branch.")
    path: str = Field("", description="The folder of the repository that tasks get. Unset, it is all of it.")
    connection: TemplatedName | None = Field(
        None,
        description="A Secret with `token`, or `username` and `password`, and perhaps `ca.crt`; "
        "for SSH, with `ssh-privatekey` and `known_hosts`. Tasks never get it.",
    )

    @field_check("url")
    @staticmethod
    def _is_an_address(url: str) -> None:
        # No message quotes the URL, as it may hold a login.
        if re.match(r"(?i)https?://[^/]*@|\w+://[^/]*:[^/]*@", url):
            raise ValueError("holds a login; put that in a Secret, and name it in connection")
        if len(url) > _LONGEST or not ("{{" in url or re.fullmatch(_URL, url, re.ASCII)) or re.search(r"[?#]", url):
            raise ValueError("must be like https://HOST/PATH, ssh://USER@HOST/PATH or USER@HOST:PATH, with no ? or #")

    @field_check("ref")
    @staticmethod
    def _is_a_ref(ref: str) -> None:
        if len(ref) > _LONGEST or ("{{" not in ref and re.search(r"^[-+/]|^$|[\0- ~^:?*\[\\]|\.\.|@{", ref)):
            raise ValueError(f"{ref!r:.100} is not the name of a branch or a tag, or a commit id")

    @field_check("path")
    @staticmethod
    def _stays_inside(path: str) -> None:
        _check_relative(path, "pipelines/sales")


class Code(Spec):
    git: Git = Field(description="The repository that holds the code. A run pins its commit when it starts.")
    lock_file: str | None = Field(
        None,
        description='The requirements file to install, or `uv.lock`, or `""` for none. '
        "Unset, it is `uv.lock` or else `requirements.txt`, if the folder has one.",
    )
    built_from: dict[str, str] = Field(
        {}, description="The hashes of the files that made this graph, which a commit must match. `build` sets this."
    )

    @field_check("lock_file")
    @staticmethod
    def _is_inside(path: str) -> None:
        _check_relative(path, "requirements/production.txt")
        if path != "uv.lock" and path.endswith((".lock", ".toml")):
            raise ValueError("must be uv.lock, which lies in git.path itself, or a file that pip install -r reads")

    @field_check("built_from")
    @staticmethod
    def _are_inside(hashes: dict[str, str]) -> None:
        for path in hashes:
            _check_relative(path, "sales.py")


class PinnedCode(Status):
    commit: str = Field(description="The commit that the ref named when the run started.")
    key: str = Field(description="Where the store has its files.")
    lock: str | None = Field(None, description="The hash of its lock, with all that this includes.")
    unpinned: bool = Field(False, description="Whether the lock leaves the version of a requirement open.")
