"""Tells apart what a key of the store cannot: the image behind a tag, the architecture, and the index in a Secret.

A pod cannot learn its image's digest, so the image is known by its Python, its system's packages and its own.
"""

from __future__ import annotations

import os
import re
import site
import sys
from hashlib import sha256

_OF_THE_SYSTEM = ("/etc/os-release", "/var/lib/dpkg/status", "/lib/apk/db/installed")
_INDEXES = re.compile(r"(?i)(PIP|UV)_((EXTRA_)?INDEX_URL|(DEFAULT_)?INDEX|FIND_LINKS)")
_NAMING_SETTINGS = ("PIP_CONFIG_FILE", "PIP_CONSTRAINT", "UV_CONFIG_FILE")
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


def architecture() -> str:
    """Returns it as a node's label has it."""
    return _ARCHITECTURES.get(machine := os.uname().machine, machine)


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""


def platform_name() -> str:
    """Returns the same name in a build's pod as in that of a task which can use what was built."""
    folders = filter(os.path.isdir, site.getsitepackages())
    packages = [name for each in folders for name in sorted(os.listdir(each)) if name.endswith("-info")]
    indexes = sorted(f"{name.upper()}={value}" for name, value in os.environ.items() if _INDEXES.fullmatch(name))
    named = " ".join(os.environ.get(name, "") for name in _NAMING_SETTINGS).split()
    folders_of_settings = ("/etc", "/etc/xdg", os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"))
    usual = [f"{each}/{name}" for each in folders_of_settings for name in ("pip/pip.conf", "uv/uv.toml")]
    files = ("/etc/pip.conf", os.path.expanduser("~/.pip/pip.conf"), *usual, *named)
    settings = [repr(indexes).encode(), *(_read(path) for path in files if path[0] == "/")]
    parts = [repr([sys.version, os.path.realpath(sys.executable), packages]).encode(), *map(_read, _OF_THE_SYSTEM)]
    # A new password for the same index changes nothing.
    parts += (re.sub(rb"://[^/\s]*@", b"://", each) for each in settings)
    return f"{architecture()}-{sha256(bytes(1).join(parts)).hexdigest()[:24]}"
