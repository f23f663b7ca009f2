"""Writes YAML for people to read."""

from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from dagwright.api.fields import Json, format_duration
from dagwright.authoring.documents import plain_value

BUILT_HEADER = "# Made by dagwright build from "


class BuildOptions(NamedTuple):
    """Says that Python files are read in order to write their YAML."""

    # Unless this is None, each Pipeline refers to Git, and these are the defaults of its `code.git`.
    git: Json | None = None


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _text(dumper: _Dumper, text: str) -> yaml.Node:
    # kubectl reads y as a boolean and 1e3 as a number, and PyYAML would not quote them.
    style = "|" if "\n" in text else "'" if not isinstance(plain_value(text), str) else None
    return dumper.represent_scalar("tag:yaml.org,2002:str", str(text), style)


_Dumper.add_representer(str, _text)
_Dumper.add_representer(timedelta, lambda dumper, duration: dumper.represent_str(format_duration(duration)))


def to_yaml(data: Any) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)


def text_in(file: Path) -> str:
    return file.read_text(encoding="utf-8-sig", errors="replace") if file.is_file() else ""


def is_built(text: str) -> bool:
    return text.startswith(BUILT_HEADER)
