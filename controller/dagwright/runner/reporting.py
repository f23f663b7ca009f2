"""Talks to the controller. A report gets there at once, where the kubelet's word takes up to a second."""

from __future__ import annotations

import contextlib
import json
import time
from functools import cache
from hashlib import sha256
from typing import Any

from dagwright.runner.calling import own_import
from dagwright.runner.protocol import REPORT_PATH, TOKEN_FILE

# This applies to each step. The container cannot end while the runner waits, so a long wait would defeat the purpose.
_REPORT_SECONDS = 0.25


@cache
def _tls() -> Any:
    ssl = own_import("ssl")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    return tls


def post(target: str, path: str, body: bytes, connect_seconds: float, reply_seconds: float) -> tuple[int, bytes]:
    """Returns the status and the body of the controller's reply. Raises OSError, or ImportError with no TLS.

    `target` holds the controller's host, port and certificate hash, and the pod's namespace and name.
    """
    host, port, certificate, namespace, pod = target.split()
    socket, tls = own_import("socket"), _tls()
    with open(TOKEN_FILE) as file:
        token = file.read()
    head = (
        f"POST {path.format(namespace=namespace, pod=pod)} HTTP/1.0\r\n"
        f"Authorization: Bearer {token}\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    # This avoids http.client and gives the host as bytes, as the imports would take longer than the report.
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as plain:
        plain.settimeout(connect_seconds)
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        plain.connect((host.encode(), int(port)))
        with tls.wrap_socket(plain) as line:
            # After a restart the address may be someone else's.
            if sha256(line.getpeercert(binary_form=True) or b"").hexdigest() != certificate:
                raise ConnectionError("another process has the controller's address")
            line.sendall(head.encode() + body)
            line.settimeout(reply_seconds)
            with line.makefile("rb") as reply:
                status, length = reply.readline()[9:12], 0
                while header := reply.readline().strip().lower():
                    length = int(header[15:]) if header.startswith(b"content-length:") else length
                content = reply.read(length)
    if not status.isdigit() or len(content) < length:
        raise ConnectionError("the controller's reply was cut short")
    return int(status), content


def send_report(target: str, started: float, code: int, message: bytes, frame: bytes) -> None:
    times = {"started": int(started), "finished": int(time.time())}
    body = json.dumps({"code": code, "message": message.decode(), "frame": frame.decode(), **times}).encode()
    with contextlib.suppress(OSError, ImportError):
        post(target, REPORT_PATH, body, _REPORT_SECONDS, _REPORT_SECONDS)
