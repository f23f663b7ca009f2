"""Tells the controller of a success at once. The kubelet would take up to a second, and still does if this fails."""

from __future__ import annotations

import json
import time
from hashlib import sha256

from dagwright.runner.protocol import REPORT_PATH, TOKEN_FILE

# This applies to each step. The container cannot end while the runner waits, so a long wait would defeat the purpose.
_TIMEOUT_SECONDS = 0.25


def send_report(target: str, started: float, code: int, message: bytes, frame: bytes) -> None:
    """Posts the report to the controller, ignoring a failure to reach it.

    `target` holds the controller's host, port and certificate hash, and the pod's namespace and name.
    """
    host, port, certificate, namespace, pod = target.split()
    times = {"started": int(started), "finished": int(time.time())}
    body = json.dumps({"code": code, "message": message.decode(), "frame": frame.decode(), **times}).encode()
    try:
        import socket
        import ssl

        with open(TOKEN_FILE) as file:
            token = file.read()
        head = (
            f"POST {REPORT_PATH.format(namespace=namespace, pod=pod)} HTTP/1.0\r\n"
            f"Authorization: Bearer {token}\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        # This avoids http.client and gives the host as bytes, as the imports would take longer than the report.
        with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as plain:
            plain.settimeout(_TIMEOUT_SECONDS)
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            plain.connect((host.encode(), int(port)))
            with tls.wrap_socket(plain) as line:
                # After a restart the address may be someone else's.
                if sha256(line.getpeercert(binary_form=True) or b"").hexdigest() == certificate:
                    line.sendall(head.encode() + body)
                    line.recv(1)
    except (OSError, ImportError):
        pass
