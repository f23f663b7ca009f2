"""Keeps secrets out of the YAML. Secrets in a file are recognised by how they look, so some may be missed."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from dagwright.airflow.report import Notes
from dagwright.api.fields import Json
from dagwright.runner.airflow.names import PLACEHOLDER

_NAME = (
    r"""(?:password|passwd|pwd|_pw|(?:_|(?<=["']))pass|token|"""
    r"""(?:api|access|private|secret)[-_]?key|[-_]secret|webhook(?:_url)?)"""
)
_VALUE = r"""(?P<value>(?![Nn]one\b)[^\s"'`{}$<>\\]{4,})"""
# Within quotes a password can have spaces and most signs, but one that starts with a sign refers to something else.
_QUOTED_VALUE = r"""(?P<value>(?![Nn]one\b|[$<%\s])[^\n"'{}\\]{4,})"""
_BARE_VALUE = r"""(?P<value>[^\s"'`{}$<>\\()\[\].,;&]{4,})(?=[\s"';&]|$)"""
_WRITTEN = [
    re.compile(pattern)
    for pattern in (
        rf"""(?i)(?P<name>{_NAME})["']?\]?(?:: *str)? *[:=] *["']{_VALUE}["']""",
        rf"""(?P<name>(?i:password|passwd|passphrase)|\bSECRET)["']?\]?(?:: *str)? *[:=] *["']{_QUOTED_VALUE}["']""",
        rf"""(?i)(?P<name>{_NAME})["'], *(?:value=|default(?:_var)?=)["']{_VALUE}["']""",
        rf"""(?i)(?P<name>auth) *= *\w*\(["'][^"']*["'], *["']{_VALUE}["']""",
        rf"""(?P<name>PASSWORD|TOKEN|API_KEY|--password|[?&](?:api_?key|token|password))=(?!None){_BARE_VALUE}""",
        rf"""(?im)^[ -]*(?:\w[-\w]*)?(?P<name>{_NAME}): +(?!str\b|Optional|None|null|true|false){_BARE_VALUE} *$""",
        rf"""(?i)\b(?:user|uid|host|port|dbname|database)=[^\s,]+[ ;](?P<name>password|pwd)={_VALUE}""",
        rf"""\b(?P<name>mysql|mariadb)\w* [^\n]{{0,200}}?(?<= )-p["']?{_VALUE}""",
        rf"""\b(?P<name>curl) [^\n]{{0,200}}?(?<= )(?:-u|--user) ["']?[^\s:]+:{_VALUE}""",
        rf"""(?i)#[^\n]{{0,80}}?(?P<name>{_NAME}) ?[:=] ?(?=\S*\d){_VALUE}""",
        rf"""(?i)(?:getenv|environ\.get|Variable\.get)\(["']\w*(?P<name>{_NAME})["'], *["']{_VALUE}["']""",
        rf"""(?P<name>(?:Basic|Digest)Auth|\.login)\( *["'][^"']*["'], *["']{_VALUE}["']""",
        rf"""(?i)\b(?P<name>password|identified by) '{_VALUE}'""",
        rf"""\b(?P<name>sshpass -p|redis-cli [^\n]{{0,200}}?-a|sqlcmd [^\n]{{0,200}}?-P) *["']?{_VALUE}""",
        r"""\b(?P<name>sqlplus) [^\n]{0,40}?\w+/(?P<value>[^\s@/"'{}$<>]{4,})@""",
        rf"""(?im)^[ -]*name: *\w*(?P<name>{_NAME})\n +value: *["']?{_VALUE}""",
        rf"""(?im)^ *\w*(?P<name>{_NAME}|passphrase): *[>|]-?\n +{_VALUE}""",
        rf"""(?im)^[ -]*\w*(?P<name>passphrase): +{_QUOTED_VALUE}$""",
        r"""(?P<name>://)[^/:@\s"']*:(?P<value>[^\s@/"'{}$%<>]+)@""",
        r"""(?P<name>hooks)\.slack\.com/services/(?P<value>[\w/]{20,})""",
        r"""(?P<name>Bearer|Basic) (?=\S*[\d=A-Z]\S*[\d=A-Z])(?P<value>[-\w.~+/=]{12,})""",
    )
]
_SHORTEST_KNOWN = 6


def is_sensitive(name: str) -> bool:
    """Returns whether a name suggests a secret, going by the words that Airflow treats as sensitive."""
    words = r"pass(word|wd|phrase)|_(pwd?|pass)$|secret|token|api_?key|(access|private)_key|authorization|webhook"
    return re.search(words, name, re.IGNORECASE) is not None


@dataclass
class Secrets:
    # These values come not from a file but from the environment, variables and connections.
    known: set[str] = field(default_factory=lambda: {v for name, v in os.environ.items() if is_sensitive(name)})
    # This maps each value that was taken out of a file to its key in the Secret and where it stood.
    taken: dict[str, tuple[str, str]] = field(default_factory=dict)

    def add(self, values: Iterable[str | None]) -> None:
        self.known.update(filter(None, values))

    def taken_out(self, file: str, text: str) -> str:
        """Returns the text with placeholders for its secrets. A task puts them back before it loads the file."""

        def placeholder(found: re.Match[str]) -> str:
            line, start = found.string.count("\n", 0, found.start("value")) + 1, found.start()
            key = re.sub(r"\W+", "_", f"{file.rpartition('.')[0]}_line_{line}_{len(self.taken) + 1}", flags=re.ASCII)
            key, _ = self.taken.setdefault(found["value"], (key, f"{file}:{line}"))
            return (
                found[0][: found.start("value") - start]
                + PLACEHOLDER.format(key)
                + found[0][found.end("value") - start :]
            )

        for pattern in _WRITTEN:
            text = pattern.sub(placeholder, text)
        return text

    def found_in(self, text: str) -> list[str]:
        written = [found["value"] for pattern in _WRITTEN for found in pattern.finditer(text)]
        return written + [
            value
            for value in (*self.known, *self.taken)
            if len(value) >= _SHORTEST_KNOWN and value in text and not value.isalpha()
        ]

    def redacted(self, spec: Json, notes: Notes) -> Json:
        """Redacts the secrets that no task can put back, such as one in a description or a container's command."""

        def cleaned(value: object, where: str) -> object:
            if isinstance(value, dict):
                return {
                    key: cleaned(each, value.get("name", where) if where == "" else where)
                    for key, each in value.items()
                }
            if isinstance(value, list):
                return [cleaned(each, where) for each in value]
            for secret in self.found_in(value) if isinstance(value, str) else ():
                notes.lost.append((where, "something that looks like a secret was replaced with REDACTED"))
                value = str(value).replace(secret, "REDACTED")
            return value

        return {key: value if key in ("files", "templates") else cleaned(value, "") for key, value in spec.items()}
