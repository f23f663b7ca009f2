"""Runs Git against one repository, with a login that reaches no other host, no argument and no file of the checkout."""

import glob
import os
import pwd
import re
import shlex
import ssl
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

from dagwright.runner.protocol import Fail, TaskError

_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_OF_A_HOOK = re.compile(r"GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR)$")
_HELPER = """!f() { test "$1" != get || printf 'username=%s\\npassword=%s\\n' "$LOGIN_NAME" "$LOGIN_SECRET"; }; f"""
# Trying again would not help with these. Each has its remedy.
_LASTING = {
    r"could not read Username": "the server asks for a login; name a Secret that has one in spec.code.git.connection",
    r"Authentication failed|error: 403|Permission denied \(": "the server refused the login",
    r"Host key verification failed": "the server's key is not in the known_hosts of the connection",
    r"certificate verif|certificate problem|certificate subject": "put its authority in the connection's ca.crt",
    r"No url found for submodule": "add it to .gitmodules, or take it out with git rm --cached",
    r"epository .*not found|does not appear to be a git repository": "there is none, or the login may not see it",
}


def _private_file(path: Path, text: str) -> str:
    path.touch(0o600)
    path.write_text(text.replace("\r\n", "\n") + "\n")
    return str(path)


def _as_a_known_user(home: Path) -> dict[str, str]:
    """ssh refuses to run as a user who has no line in /etc/passwd."""
    try:
        pwd.getpwuid(os.getuid())
    except KeyError:
        return {
            "LD_PRELOAD": " ".join(glob.glob("/usr/lib/*/libnss_wrapper.so")),
            "NSS_WRAPPER_PASSWD": _private_file(home / "passwd", f"git:x:{os.getuid()}:{os.getgid()}::{home}:/bin/sh"),
            "NSS_WRAPPER_GROUP": _private_file(home / "group", f"git:x:{os.getgid()}:"),
        }
    return {}


def _for_ssh(login: Mapping[str, str], home: Path, *, is_needed: bool) -> dict[str, str]:
    key, hosts = login.get("sshprivatekey") or login.get("identity"), login.get("knownhosts")
    if is_needed and not (key and hosts):
        raise Fail("SSH needs a Secret with the keys ssh-privatekey and known_hosts, in spec.code.git.connection")
    options = {
        "IdentityFile": _private_file(home / "key", key or ""),
        "UserKnownHostsFile": _private_file(home / "known_hosts", hosts or ""),
        "StrictHostKeyChecking": "yes",
        "ConnectTimeout": "30",
        "ServerAliveInterval": "30",
    } | dict.fromkeys(("BatchMode", "IdentitiesOnly"), "yes")
    command = ["ssh", "-F", "none", *(f"-o{name}={value}" for name, value in options.items())]
    return {"GIT_SSH_COMMAND": shlex.join(command)} | _as_a_known_user(home)


def _for_https(login: Mapping[str, str], home: Path) -> dict[str, str]:
    named = (os.environ.get(name) for name in ("GIT_SSL_CAINFO", "SSL_CERT_FILE", "CURL_CA_BUNDLE"))
    files = filter(None, (*named, ssl.get_default_verify_paths().cafile))
    usual = next((Path(file).read_text() for file in files if os.path.isfile(file)), "")
    return {
        "GIT_SSL_CAINFO": _private_file(home / "authorities", f"{usual}\n{login.get('cacrt', '')}"),
        # GitHub, GitLab and Azure DevOps take any name with a token, and Bitbucket takes this one.
        "LOGIN_NAME": login.get("username") or "x-token-auth",
        "LOGIN_SECRET": login.get("token") or login.get("password", ""),
    }


class Remote:
    def __init__(self, url: str, login: Mapping[str, str], home: Path, folder: Path) -> None:
        """`login` has the connection's keys, by their normalised names. `home` is empty, and `folder` is to be made."""
        self._folder, self._empty = folder, set[Path]()
        self.url, self._home, is_http = url, home, url.startswith(("http://", "https://"))
        settings = {"http.lowSpeedLimit": "1", "http.lowSpeedTime": "300", "advice.detachedHead": "false"}
        if is_http and (login.get("token") or login.get("password")):
            settings[f"credential.{urlsplit(url).scheme}://{urlsplit(url).netloc}.helper"] = _HELPER
        elif is_http and login and "cacrt" not in login:
            raise Fail("the Secret in spec.code.git.connection has none of the keys token, password and ca.crt")
        self._variables = {name: value for name, value in os.environ.items() if not name.startswith("DAGWRIGHT_")}
        self._variables |= _for_https(login, home) | _for_ssh(login, home, is_needed=not is_http)
        self._variables |= {"HOME": str(home), "LC_ALL": "C", "GIT_TERMINAL_PROMPT": "0", "GIT_LITERAL_PATHSPECS": "1"}
        self._variables |= {"GIT_ALLOW_PROTOCOL": "https:http:ssh", "GIT_CONFIG_COUNT": str(len(settings))}
        for index, (key, value) in enumerate(settings.items()):
            self._variables |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}

    def _git(self, folder: Path, *args: str) -> str:
        done = subprocess.run(["git", *args], cwd=folder, env=self._variables, capture_output=True)
        told = done.stderr.decode(errors="replace")
        print(told, end="", file=sys.stderr)
        if not done.returncode:
            return os.fsdecode(done.stdout)
        lines = told.splitlines() or [f"exit code {done.returncode}"]
        for pattern, remedy in _LASTING.items():
            if line := next((each for each in lines if re.search(pattern, each)), None):
                raise Fail(f"{line.removeprefix('fatal: ').rstrip('.')}; {remedy}")
        cause = next((each for each in lines if each.startswith(("fatal: ", "error: ", "ssh: "))), lines[-1])
        raise TaskError(f"git {args[0]}: {cause.removeprefix('fatal: ')}")

    def resolve(self, ref: str) -> str:
        """Returns the commit that a ref names now."""
        if _COMMIT.fullmatch(ref.lower()):
            return ref.lower()
        names = [ref] if ref == "HEAD" or ref.startswith("refs/") else [f"refs/heads/{ref}", f"refs/tags/{ref}"]
        listed = self._git(self._home, "ls-remote", "--", self.url, *names, *(f"{name}^{{}}" for name in names))
        ids = {name: id for id, _, name in (line.partition("\t") for line in listed.splitlines())}
        found = {ids.get(f"{name}^{{}}", ids[name]) for name in names if name in ids}
        if len(found) > 1:
            raise Fail(f"{ref!r} is both a branch and a tag; write {names[0]} or {names[1]}")
        if not found and ref == "HEAD":
            raise Fail(f"{self.url} has no default branch; name one in spec.code.git.ref")
        if not found:
            hint = "; write a commit's id in full" if re.fullmatch(r"[0-9a-f]{4,}", ref) else ""
            raise Fail(f"{self.url} has no branch or tag named {ref!r}{hint}")
        return found.pop()

    def _fetch(self, folder: Path, commit: str) -> None:
        try:
            self._git(folder, "fetch", "--quiet", "--depth=1", "origin", commit)
            return
        except Fail:
            raise
        except TaskError:
            print("fetching all branches and tags, as the server did not give that one commit")
        self._git(folder, "fetch", "--quiet", "--tags", "origin")
        if commit not in self._git(folder, "rev-list", "--all"):
            raise Fail(f"{self.url} has no commit {commit}; it was never pushed, or a force-push has removed it")

    def fill(self, place: Path) -> bool:
        """Checks out the submodules in or around a place of the checkout. Returns whether one was still empty."""
        if needed := {each for each in self._empty if each.is_relative_to(place) or place.is_relative_to(each)}:
            names = sorted(str(each.relative_to(self._folder)) for each in needed)
            self._git(self._folder, "submodule", "update", "--init", "--recursive", "--checkout", "--", *names)
            self._empty -= needed
        return bool(needed)

    def check_out(self, commit: str) -> None:
        """Puts the commit in the folder, with its submodules still empty."""
        folder = self._folder
        self._git(self._home, "init", "--quiet", f"--object-format=sha{1 if len(commit) == 40 else 256}", str(folder))
        self._git(folder, "remote", "add", "origin", self.url)
        self._fetch(folder, commit)
        self._git(folder, "checkout", "--quiet", "--detach", commit)
        self._empty = _submodules(folder, self._git(folder, "ls-files", "--stage", "-z"))


def _submodules(root: Path, index: str) -> set[Path]:
    return {root / each.partition("\t")[2] for each in index.split("\0") if each.startswith("160000 ")}


def ignored_in(root: Path, scratch: Path) -> set[Path]:
    """Returns the files and folders of a working tree that Git ignores, also where there is no repository."""
    # A hook of Git has variables that name its own repository.
    git, variables = ["git"], {name: value for name, value in os.environ.items() if not _OF_A_HOOK.match(name)}

    def listed(*options: str) -> str:
        return os.fsdecode(subprocess.check_output([*git, "ls-files", "-z", *options], cwd=root, env=variables))

    try:
        if not (root / ".git").exists():
            subprocess.run(["git", "init", "--quiet", "--bare", scratch], env=variables, check=True)
            git += [f"--git-dir={scratch}", "--work-tree=."]
        names = listed("--others", "--ignored", "--exclude-standard", "--directory").split("\0")
        inner = [each for each in _submodules(root, listed("--stage")) if (each / ".git").exists()]
    except (OSError, subprocess.CalledProcessError) as error:
        raise Fail(f"Git could not tell which files in {root} it ignores: {error}") from None
    return {root / name for name in names if name}.union(*(ignored_in(each, scratch) for each in inner))
