"""Judges by a key's name and a value's looks whether the value is a secret."""

from __future__ import annotations

import re
from functools import lru_cache

# A key that ends in one of these says where a service is, or how to talk to it. An error is of little use without them.
_PUBLIC_WORDS = """host hosts hostname server servers brokers address endpoint domain port url uri user username login
    email from to database db dbname schema catalog warehouse role table index topic queue bucket container region zone
    location project projectid account accountid tenant tenantid cluster namespace name path dir file prefix type driver
    protocol scheme method header mode sslmode tls ssl format charset encoding timezone env environment level version
    timeout ttl scope scopes dataset collection folder channel sender recipient recipients tz org organization"""
_PUBLIC_KEYS = frozenset(_PUBLIC_WORDS.split())
_USER_KEYS = ("user", "username", "login")
# What these keys name is often generated, with a random part in lower case.
_PLACE_KEYS = r"hosts?|hostname|servers?|brokers|address|endpoint|domain|bucket|container|database|db|dbname|index"
_COMMON_WORDS = """true false yes no on off null none enabled disabled default auto always never require required
    production prod staging stage development dev test local localhost public private main master debug info warning
    error json yaml csv text utf8 utf-8 http https basic bearer"""
_COMMON_VALUES = frozenset(_COMMON_WORDS.split())

# Patterns are compiled when first used, as most tasks need few of them.
_CREDENTIAL_KEY = (
    r"passw(or)?d|passphrase|secret|token|(api|private|access|account)key|(\b|db|pg)(pass|pwd?|pin|sig)\d*$"
)
# These are a region, a host's name, a small number or version, a date, and a folder.
_ORDINARY = (
    r"[a-z]{2,12}(-[a-z]{3,9}){1,2}-?\d[a-z]?|([a-z\d-]{1,40}\.)+(com|org|net|io|dev|cloud|local|internal|svc)(:\d+)?"
    r"|v?\d{1,5}(\.\d{1,3}){0,3}(ms|[smhd])?|\d{4}-\d\d-\d\d|(/[a-z_.-]{1,16})+/?"
)
_UUID = r"[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}"
SHORTEST = 4


@lru_cache(256)
def _words(key: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", key[-80:])]


def _last_word(key: str) -> str:
    return "".join(_words(key)[-1:]).removeprefix("pg")


def is_public_key(key: str) -> bool:
    return key.lower() == "id" or _last_word(key) in _PUBLIC_KEYS or "".join(_words(key)[-2:]) in _PUBLIC_KEYS


@lru_cache(256)
def is_credential_key(key: str) -> bool:
    words = _words(key)
    named = any(re.search(_CREDENTIAL_KEY, text) for text in ("".join(words), " ".join(words)))
    return named and not is_public_key(key)


def is_wordy(text: str) -> bool:
    """Tells whether the text reads like a name that a person chose, such as `sales_2024` or `v2/dailyReports`."""
    word = r"(?:[A-Z]{1,10}|[A-Z]?[a-z]{1,14}(?:[A-Z][a-z]{2,12}){0,3})?\d{0,4}|\d{1,8}|[a-z]\d[a-z]"
    return all(re.fullmatch(word, piece) for piece in re.split(r"[-_./:@ ]", text))


def is_token(key: str, text: str) -> bool:
    """Tells whether a value is a token, although its key is a public one. Many services take one as the user's name."""
    runs = [run for run in re.findall(r"[A-Za-z\d]{12,}", text) if not is_wordy(run)]
    if re.fullmatch(_PLACE_KEYS, _last_word(key)) or re.fullmatch(_ORDINARY, text):
        return any(run not in (run.lower(), run.upper()) for run in runs)
    return bool(runs or (_last_word(key) in _USER_KEYS and re.fullmatch(_UUID, text)))


def is_user_key(key: str) -> bool:
    return _last_word(key) in _USER_KEYS


def is_secret(key: str, text: str, *, is_field: bool) -> bool:
    """Judges a value that has no structure. Among the fields of a larger value, plain words are too common to count."""
    if is_credential_key(key):
        return text.lower() not in ("true", "false", "null", "none")
    if is_public_key(key):
        return is_token(key, text) or bool(re.search(r"[!#$&^`|~]", text.removeprefix("#")) and "/" not in text)
    is_word = is_field and re.fullmatch(r"[A-Za-z][a-z]{0,9}|[A-Z]{1,6}", text)
    return not (len(text) < SHORTEST or is_word or text.lower() in _COMMON_VALUES or re.fullmatch(_ORDINARY, text))
