"""A small OIDC issuer that the shared API server trusts. Whoever logs in chooses a name, and is in `data-team`."""

import contextlib
import json
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl

from joserfc import jwt
from joserfc.jwk import RSAKey
from yarl import URL

from tests.support.stack import setting

CLIENT = "dagwright"


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def _send(self, body, kind="application/json"):
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    def do_GET(self):
        asked, address = URL(self.path), self.server.address
        if asked.path == "/keys":
            self._send({"keys": [self.server.key.as_dict(private=False)]})
        elif asked.path == "/authorize":
            back = URL(asked.query["redirect_uri"])
            links = (
                f'<a href="{back % {"state": asked.query["state"], "code": each}}">{each}</a>'
                for each in ("first", "second")
            )
            self._send(" ".join(links), "text/html")
        else:
            ends = {"authorization_endpoint": "authorize", "token_endpoint": "token", "jwks_uri": "keys"}
            about = {"issuer": address, "id_token_signing_alg_values_supported": ["RS256"]}
            self._send(about | {field: f"{address}/{path}" for field, path in ends.items()})

    def do_POST(self):
        name = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))["code"]
        self._send(
            {
                "token_type": "Bearer",
                "access_token": "opaque",
                "expires_in": 3600,
                "id_token": self.server.token_of(name),
            }
        )


class _Issuer(ThreadingHTTPServer):
    def token_of(self, name):
        claims = {"iss": self.address, "aud": CLIENT, "sub": name, "exp": int(time.time()) + 3600}
        claims |= {"email": f"{name}@example.com", "email_verified": True, "groups": ["data-team"]}
        return jwt.encode({"alg": "RS256", "kid": "one"}, claims, self.key)


@contextlib.contextmanager
def issuer(authority):
    host, tls = setting("STACK_HOST"), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(host).configure_cert(tls)
    with _Issuer((host, 0), _Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        server.address, server.key = f"https://{host}:{server.server_port}", RSAKey.generate_key(2048, {"kid": "one"})
        threading.Thread(target=server.serve_forever, daemon=True).start()
        trusted = {
            "issuer": {
                "url": server.address,
                "audiences": [CLIENT],
                "certificateAuthority": authority.cert_pem.bytes().decode(),
            },
            "claimMappings": {
                "username": {"claim": "email", "prefix": ""},
                "groups": {"claim": "groups", "prefix": ""},
            },
        }
        before = (file := Path(setting("STACK_AUTHENTICATION"))).read_text()
        file.write_text(json.dumps(json.loads(before) | {"jwt": [trusted]}))
        try:
            yield server
        finally:
            file.write_text(before)
            server.shutdown()
