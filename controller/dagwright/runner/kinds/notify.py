"""Runs a `notify` task."""

import html
import logging
import re
from typing import Any
from urllib.parse import quote, urlencode

from dagwright.runner.kinds.support import Connection
from dagwright.runner.protocol import TaskError

_ADDRESS = re.compile(r"[\w.+'=-]+@[\w.-]+")
_TLS_MODES = {"starttls": "starttls", "true": "starttls", "ssl": "ssl", "none": "insecure", "false": "insecure"}


def _to_webhook(keys: Connection, title: str, message: str) -> None:
    """Posts to a Slack incoming webhook, or a compatible one such as Mattermost's.

    Apprise would take only Slack's own host.
    """
    from dagwright.runner.kinds import http

    # The text is escaped, so that <!channel> in an error message calls nobody.
    text = html.escape(f"*{title}*\n{message}" if title else message, quote=False)
    http.run(keys, "", "POST", {}, {}, {"text": text}, [], 30, None)


def _mail_url(keys: Connection) -> str:
    tls = keys.get("tls", "ssl" if keys.get("port") == "465" else "starttls").lower()
    if tls not in _TLS_MODES:
        raise TaskError(f"the key tls of the Secret {keys.secret} must be starttls, ssl or none")
    options = {"smtp": keys["host"], "from": keys["from"], "mode": _TLS_MODES[tls]}
    if user := keys.first("username", "user"):
        options |= {"user": user, "pass": keys["password"]}
    scheme = "mailto" if options["mode"] == "insecure" else "mailtos"
    return f"{scheme}://{keys['host']}:{keys.get('port', '587')}?{urlencode(options, quote_via=quote)}"


class _ErrorCollector(logging.Handler):
    """Collects why a message was not sent. Apprise says so only in its log, and the cause only at the debug level."""

    def __init__(self) -> None:
        super().__init__()
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING or "Exception" in str(record.msg):
            self.messages.append(record.getMessage().removeprefix("Socket Exception: "))


def _service(url: str) -> Any:
    import apprise

    if not url.startswith("mailto"):
        return apprise.Apprise.instantiate(url)
    # Looking a service up by its URL loads all 130 of them, which takes a second.
    from apprise.plugins.email import NotifyEmail

    try:
        return NotifyEmail(**NotifyEmail.parse_url(url))  # type: ignore[no-untyped-call]
    except TypeError:
        return None


def _with_apprise(keys: Connection, url: str, title: str, message: str, to: list[str]) -> None:
    import apprise

    if url.startswith("mailto"):
        if wrong := [address for address in to if not _ADDRESS.fullmatch(address)]:
            raise TaskError(f"{wrong[0]!r:.80} is not an e-mail address")
        recipients = ",".join(to) or keys.first("to") or (None if "url" in keys else keys["to"])
        options = {"format": "text"} | ({"to": recipients} if recipients else {})
        url += ("&" if "?" in url else "?") + urlencode(options, quote_via=quote)
    apprise.logger.addHandler(errors := _ErrorCollector())
    apprise.logger.setLevel(logging.DEBUG)
    if (service := _service(url)) is None:
        raise TaskError(f"the url of the Secret {keys.secret} is not one that Apprise can use")
    if not apprise.Apprise(service).notify(body=message, title=title, body_format=apprise.NotifyFormat.TEXT):
        raise TaskError(f"the message was not sent through {keys.secret}: {' '.join(errors.messages)}")


def run(keys: Connection, title: str, message: str, to: list[str]) -> None:
    title = " ".join(title.split())
    url = _mail_url(keys) if "host" in keys and "url" not in keys else keys["url"].strip()
    if url.startswith(("http://", "https://")):
        _to_webhook(keys, title, message)
    else:
        _with_apprise(keys, url, title, message, to)
    print(f"sent through {keys.secret}")
