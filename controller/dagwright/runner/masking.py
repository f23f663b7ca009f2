"""Keeps secrets out of a task's log and its error message."""

from __future__ import annotations

import binascii
import json
import os
import re
from collections.abc import Iterable

# These keys say where a service is. An error is of little use without them.
_PUBLIC_KEYS = frozenset(
    {
        "host",
        "hosts",
        "port",
        "url",
        "user",
        "username",
        "login",
        "database",
        "dbname",
        "schema",
        "sslmode",
        "type",
        "tls",
        "from",
        "to",
        "uri",
        "apikeyheader",
        "cacrt",
    }
)
# Masking "1" or "yes" everywhere would hide nothing and ruin the log.
_SHORTEST_SECRET = 4
_SHORTEST_CREDENTIAL = 8
_PASSWORD_IN_URL = re.compile(
    r"://[^/:@\s]*:([^\s,]+)@|(?:password|pwd|token|key|secret|sig)=([^&;\s]+)", re.IGNORECASE
)


_PLAIN_URL = re.compile(r"(https?|postgres\S*|mysql\S*|mariadb\S*|jdbc:\w+)://|[^:]*(:\d+)?$")


def plain_key(key: str) -> str:
    """Normalises a key, so that `apiKey`, `API_KEY` and `api-key` are the same."""
    return re.sub(r"[-_.]", "", key).lower()


def connection(prefix: str) -> dict[str, str]:
    # `echo secret | base64` leaves a line break that is no part of the secret.
    return {
        plain_key(name.removeprefix(prefix)): value.rstrip("\r\n")
        for name, value in os.environ.items()
        if name.startswith(prefix)
    }


def _spellings(secret: str) -> set[str]:
    """Returns the secret as it is, and as Python, JSON, a shell and a URL would escape it."""
    backslashed = secret.replace("\\", "\\\\")
    return {
        secret,
        backslashed,
        backslashed.replace("'", "\\'"),
        json.dumps(secret)[1:-1],
        secret.replace("'", "'\\''"),
        re.sub(r'([\\"$`])', r"\\\1", secret),
        re.sub(r"[^\w.~-]", lambda odd: "".join(f"%{byte:02X}" for byte in os.fsencode(odd[0])), secret),
    }


def _basic_logins(keys: dict[str, str]) -> set[str]:
    """Returns the logins as an Authorization header encodes them, because servers quote it in their errors."""
    logins = {login for value in keys.values() for login in re.findall(r"://([^/:@\s]*:[^\s,]+)@", value)}
    if "password" in keys:
        logins |= {f"{keys.get(key, 'elastic')}:{keys['password']}" for key in ("username", "user")}
    return {binascii.b2a_base64(os.fsencode(login), newline=False).decode() for login in logins}


class Secrets:
    def __init__(self, prefixes: Iterable[str], variables: Iterable[str]) -> None:
        connections = [connection(prefix) for prefix in prefixes]
        entries = [entry for keys in connections for entry in keys.items()]
        entries += [(plain_key(name), os.environ.get(name, "").strip()) for name in variables]
        public = {value for key, value in entries if key in _PUBLIC_KEYS}
        embedded = {a or b for _, value in entries for a, b in _PASSWORD_IN_URL.findall(value)}
        embedded |= {login for keys in connections for login in _basic_logins(keys)}
        # The path of a webhook is its password.
        embedded |= {path for _, value in entries for path in re.findall(r"^https?://[^/]+/(\S*\w{20}\S*)", value)}
        # Any other kind of URL holds a service's token in place of a host.
        embedded |= {value for key, value in entries if key == "url" and not _PLAIN_URL.match(value)}
        lines = {line.strip() for key, value in entries if key not in _PUBLIC_KEYS for line in value.splitlines()}
        self.to_mask = {
            text for secret in lines | embedded if len(secret) >= _SHORTEST_SECRET for text in _spellings(secret)
        }
        # Fewer values are refused in an output than are masked, as it may well name a connection's bucket or region.
        named = {value for key, value in entries if re.search("password|secret|token|apikey|privatekey", key)}
        self._credentials = {value for value in (named | embedded) - public if len(value) >= _SHORTEST_CREDENTIAL}

    def found_in(self, json_text: str) -> bool:
        return any(json.dumps(value, ensure_ascii=False)[1:-1] in json_text for value in self._credentials)


def add_shell_names(prefixes: Iterable[str]) -> None:
    """Copies variables to names with underscores, because a shell cannot read a name with a dash or a dot."""
    for name in [name for prefix in prefixes for name in os.environ if name.startswith(prefix)]:
        os.environ.setdefault(re.sub(r"[-.]", "_", name), os.environ[name])


class Mask:
    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets = sorted(map(os.fsencode, secrets), key=len, reverse=True)
        self._held = b""

    def whole(self, text: bytes) -> bytes:
        for secret in self._secrets:
            text = text.replace(secret, b"***")
        return text

    def stream(self, chunk: bytes) -> bytes:
        """Masks a chunk, holding back an ending that could start a secret. An empty chunk ends the stream."""
        text = self.whole(self._held + chunk)
        cut = len(text)
        if chunk and self._secrets:
            earliest = max(len(text) - len(self._secrets[0]), text.rfind(b"\n")) + 1
            starts = (i for i in range(earliest, cut) if any(s.startswith(text[i:]) for s in self._secrets))
            cut = next(starts, cut)
        self._held = text[cut:]
        return text[:cut]
