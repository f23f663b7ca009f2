"""The server that the measurements talk to. It runs in a pod, with only the standard library."""

import json
import os
import signal
import ssl
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

_changed = threading.Condition()
# These are the times of the first and last line of each of the bare client's pods that has ended.
_ended: dict[str, list[float]] = {}
_checks: list[float] = []


def _answer(what: str, *given: str) -> object:
    """Returns None for what is not there yet."""
    if what == "work":
        first = time.time()
        time.sleep(float(given[0]))
        return [first, time.time()]
    if what == "ready-after":
        _checks.append(time.time())
        return len(_checks) if _checks[-1] >= _checks[0] + float(given[0]) else None
    with _changed:
        if what == "end":
            _ended[given[0]] = [*map(float, given[1:])]
            _changed.notify_all()
        _changed.wait_for(lambda: given[0] in _ended)
        return _ended[given[0]]


class Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def _reply(self, content: object) -> None:
        body = json.dumps(content).encode()
        self.send_response(404 if content is None else 200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self) -> None:
        self._reply(_answer(*self.path.strip("/").split("/")))

    def do_POST(self) -> None:
        """Admits a pod, after as many seconds as the path says."""
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        time.sleep(float(self.path.partition("?")[0].strip("/")))
        uid = review.pop("request")["uid"]
        self._reply(review | {"response": {"uid": uid, "allowed": True}})


class Server(ThreadingHTTPServer):
    request_queue_size = 128


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    (pem := Path("/tmp/server.pem")).write_text(os.environ["PEM"])
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(pem)
    webhook = Server(("", 8443), Handler)
    webhook.socket = tls.wrap_socket(webhook.socket, server_side=True)
    threading.Thread(target=webhook.serve_forever, daemon=True).start()
    Server(("", 8080), Handler).serve_forever()
