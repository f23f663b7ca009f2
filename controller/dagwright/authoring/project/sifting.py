"""Decides which files may go into a manifest, which is committed and which anyone who sees the Pipeline can read."""

import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from dagwright.api import limits
from dagwright.authoring.project.ignoring import ignored
from dagwright.authoring.writing import BUILT_HEADER

PRIVATE = "looks like a key or a secret"
OUTSIDE = "is outside the project"
BUILT = "was made by build"
IGNORED = "is ignored by Git"
_TOOLS_FOLDERS = ("__pycache__", "node_modules", "site-packages")
_PRIVATE_NAME = re.compile(
    r"(?i).*\.(env|key|p12|pfx|jks|keystore|keytab|kubeconfig|tfstate|tfvars)|id_(rsa|dsa|ecdsa|ed25519)|kubeconfig"
    r"|((.*[-_.])?(secrets?|credentials?)|passwords?|token)(\.(json|ya?ml|toml|ini|cfg|conf|txt))?"
)
_PRIVATE_TEXT = re.compile(
    rb"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(\s|\\[rn])+[\w+/]{4}|client-key-data:"
    rb"|aws_secret_access_key *= *(?![a-z_]+\b)\w{20}"
)
_SECRET_MANIFEST = re.compile(rb"""(?m)(^(\xef\xbb\xbf)?|[\s{,])["']?kind["']? *: *["']?Secret\b""")
_PASSWORD = re.compile(
    rb"""(?i)(passw(or)?d|\bpass|secret|token|api_?key)\w*["']? *[:=] *["']?(?![{$%<:?]|null|none)[^\s"']"""
)


def may_hold_a_password(file: Path) -> bool:
    """Judges more strictly than the sieve, for a file that the code does not name."""
    is_code = file.suffix in (".sql", ".sh", ".md", ".html", ".j2", ".jinja")
    return "pgpass" in file.name or "netrc" in file.name or (not is_code and bool(_PASSWORD.search(file.read_bytes())))


def _by_content(file: Path) -> str | None:
    with file.open("rb") as opened:
        content = opened.read(limits.DEFINITION_BYTES)
    if content.removeprefix(b"\xef\xbb\xbf").startswith(BUILT_HEADER.encode()):
        return BUILT
    is_secret = file.suffix != ".py" and _SECRET_MANIFEST.search(content) and re.search(rb"\b(stringD|d)ata\b", content)
    return PRIVATE if is_secret or _PRIVATE_TEXT.search(content) else None


class Sieve:
    """Sifts the files of a project. `chosen` is the file or folder that the user named, which counts as not ignored."""

    def __init__(self, project: Path, chosen: Path) -> None:
        self._project, self._folder = project, chosen if chosen.is_dir() else chosen.parent

    @cached_property
    def _within(self) -> Path | None:
        """Returns the folder from which rules count, since those that ignore what was named would ignore all of it."""
        return next((each for each in (self._project, self._folder) if ignored([each])), None)

    def _by_name(self, path: Path) -> str | None:
        real = path.resolve()
        if not real.is_relative_to(self._project):
            if not (real.is_dir() or real.suffix == ".py") or not path.is_relative_to(self._project):
                return OUTSIDE
            real = path
        if path.name.startswith(".") or real.name.startswith("."):
            return "is hidden"
        if path.name in ("secrets", "credentials") and path.is_dir() and not any(path.glob("*.py")):
            return PRIVATE
        if path.is_dir():
            is_environment = (path / "pyvenv.cfg").exists() or (path / "conda-meta").exists()
            return "is a tool's folder" if is_environment or path.name in _TOOLS_FOLDERS else None
        if not path.is_file() or path.suffix == ".pyc":
            return "is not a plain file"
        return PRIVATE if _PRIVATE_NAME.fullmatch(path.name) or _PRIVATE_NAME.fullmatch(real.name) else None

    def refusals(self, paths: Iterable[Path]) -> dict[Path, str]:
        """Returns why each path that must be left out must be."""
        if not (reasons := {path: self._by_name(path) for path in paths}):
            return {}
        reasons |= dict.fromkeys(ignored((p for p, why in reasons.items() if not why), self._within), IGNORED)
        reasons |= {path: _by_content(path) for path, why in reasons.items() if not why and path.is_file()}
        return {path: why for path, why in reasons.items() if why}

    def walk(self, folder: Path) -> tuple[list[Path], dict[Path, str]]:
        """Returns the files under the folder that may be shipped, and why the others may not."""
        files, refused, level = list[Path](), dict[Path, str](), [folder]
        while paths := sorted(path for each in level for path in each.iterdir()):
            refused |= self.refusals(paths)
            kept = [path for path in paths if path not in refused]
            files += (path for path in kept if path.is_file())
            # A link to a folder above it would never end.
            level = [
                p for p in kept if p.is_dir() and not (p.is_symlink() and p.resolve() in map(Path.resolve, p.parents))
            ]
        return files, refused
