"""Each part that speaks TLS accepts what curl and kubectl accept, and refuses what they refuse."""

import asyncio
import contextlib
import socket
import socketserver
import ssl
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from types import SimpleNamespace

import pytest
import requests
import urllib3.util.ssl_
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from dagwright.api.names import ARCHIVE_PREFIX
from dagwright.api.problems import parse
from dagwright.archive.index import ArchiveError, ArchiveIndex
from dagwright.kinds.http import Http
from dagwright.kube.client import ApiError, Client
from dagwright.runner.kinds import http, notify
from dagwright.runner.kinds.support import Connection
from dagwright.runner.protocol import Fail
from tests.support.fronts import kubeconfig
from tests.support.scripted import reply
from tests.support.sql import run_sql
from tests.support.stack import command

pytestmark = pytest.mark.stack

BODY = (
    b'{"kind": "Any", "timed_out": false, "_shards": {"total": 1, "successful": 1, "failed": 0}, "hits": {"hits": []}}'
)
FINE = reply(200, BODY, Content_Type="application/json", X_Elastic_Product="Elasticsearch")


@pytest.fixture(autouse=True)
def strict_defaults(monkeypatch):
    """Gives an older Python the two flags that `ssl` and urllib3 set in OpenSSL from 3.13 on."""
    create = ssl.create_default_context

    def create_strict(*args, **options):
        context = create(*args, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
        return context

    if sys.version_info < (3, 13):
        monkeypatch.setattr(ssl, "create_default_context", create_strict)
        monkeypatch.setattr(urllib3.util.ssl_, "sys", SimpleNamespace(**vars(sys) | {"version_info": (3, 13)}))


def issued(name, issuer=None, *, address=None, is_authority=True, identifiers=True, usage=True, days=1):
    key, subject = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string(f"CN={name}")
    signer, now = issuer.key if issuer else key, datetime.now(UTC)
    builder = x509.CertificateBuilder(
        issuer.subject if issuer else subject, subject, key.public_key(), x509.random_serial_number()
    )
    builder = builder.not_valid_before(now - timedelta(days=9)).not_valid_after(now + timedelta(days=days))
    extensions = [(x509.BasicConstraints(is_authority, None), True)]
    if address:
        extensions.append((x509.SubjectAlternativeName([x509.IPAddress(ip_address(address))]), False))
    if identifiers:
        extensions.append((x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False))
        extensions.append((x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False))
    if usage:
        extensions.append((x509.KeyUsage(True, *[False] * 4, is_authority, *[False] * 3), True))
    for extension, is_critical in extensions:
        builder = builder.add_extension(extension, is_critical)
    pem = builder.sign(signer, hashes.SHA256()).public_bytes(Encoding.PEM)
    return SimpleNamespace(key=key, subject=subject, pem=pem, chain=pem + (issuer.chain if issuer else b""))


def leaf(issuer, **changes):
    return issued("server", issuer, **{"address": "127.0.0.1", "is_authority": False} | changes)


ROOT, OLD_EKS, OLD_ELASTIC = issued("root"), issued("eks", identifiers=False), issued("elastic", usage=False)
INTERMEDIATE, ALONE = issued("intermediate", ROOT), leaf(None, identifiers=False)
# Each has the certificate that is trusted, the server's, and whether that is enough.
CASES = {
    "no key identifiers": (OLD_EKS, leaf(OLD_EKS, identifiers=False), True),
    "no key usage": (OLD_ELASTIC, leaf(OLD_ELASTIC, usage=False), True),
    "an intermediate": (INTERMEDIATE, leaf(INTERMEDIATE), True),
    "the server's own": (ALONE, ALONE, True),
    "another host": (OLD_EKS, leaf(OLD_EKS, identifiers=False, address="127.0.0.2"), False),
    "another authority of the same name": (OLD_EKS, leaf(issued("eks", identifiers=False), identifiers=False), False),
    "a sister of the intermediate": (INTERMEDIATE, leaf(issued("sister", ROOT)), False),
    "signed by a server": (ROOT, leaf(issued("no authority", ROOT, is_authority=False)), False),
    "run out": (OLD_ELASTIC, leaf(OLD_ELASTIC, days=-1), False),
}


class Mail(socketserver.StreamRequestHandler):
    def handle(self):
        with contextlib.suppress(OSError), self.server.tls.wrap_socket(self.request, server_side=True) as line:
            line.sendall(b"220 Hello\r\n")
            while said := line.recv(2**16).upper():
                if said.startswith(b"DATA"):
                    line.sendall(b"354 Go on\r\n")
                    while said and not said.endswith(b"\r\n.\r\n"):
                        said = line.recv(2**16)
                line.sendall(b"250 OK\r\n")

    def setup(self):
        pass

    finish = setup


@pytest.fixture
def serving(scripted, tmp_path):
    def start(case):
        trusted, own, _ = CASES[case]
        (authority := tmp_path / "authority.pem").write_bytes(trusted.pem)
        key = own.key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        (tmp_path / "server.pem").write_bytes(key + own.chain)
        certificate = SimpleNamespace(configure_cert=lambda tls: tls.load_cert_chain(tmp_path / "server.pem"))
        return scripted(otherwise=FINE, certificate=certificate), authority

    return start


def test_the_defaults_are_strict_here(serving):
    for case in ("no key identifiers", "no key usage"):
        server, authority = serving(case)
        with pytest.raises(requests.exceptions.SSLError):
            requests.get(server.url, verify=str(authority), timeout=60)
        with socket.create_connection(server.server_address) as line, pytest.raises(ssl.SSLCertVerificationError):
            ssl.create_default_context(cafile=authority).wrap_socket(line, server_hostname="127.0.0.1")


@pytest.mark.parametrize("case", CASES)
def test_all_agree_with_curl_and_kubectl(case, serving, perform, tmp_path, monkeypatch):
    server, authority = serving(case)
    cluster, keys = {"server": server.url, "certificate-authority": str(authority)}, {"ca.crt": authority.read_text()}
    monkeypatch.setenv("KUBECONFIG", kubeconfig(tmp_path / "config", cluster, {"token": "t"}))
    # Apprise changes these for good, as it expects a process of its own.
    monkeypatch.setenv("NETRC", "")
    monkeypatch.setattr(requests.Session, "send", requests.Session.send)

    async def api_client():
        async with Client() as client:
            await client.call("GET", "/api")

    def with_variables(work, **variables):
        with pytest.MonkeyPatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, str(value))
            work()

    def archive(**variables):
        with_variables(lambda: ArchiveIndex().run("ns", "run"), **{f"{ARCHIVE_PREFIX}HOSTS": server.url}, **variables)

    def message(url, **variables):
        with_variables(lambda: notify.run(Connection("chat", "CHAT_"), "", "Hello", []), CHAT_URL=url, **variables)

    def mail():
        with socketserver.TCPServer(("127.0.0.1", 0), Mail) as post, ThreadPoolExecutor() as threads:
            post.tls, post.timeout = server.socket.context, 60
            threads.submit(post.handle_request)
            url = f"mailtos://127.0.0.1:{post.server_address[1]}?mode=ssl&from=a@example.test&to=b@example.test"
            message(url, SSL_CERT_FILE=authority)

    def accepts(work):
        try:
            work()
        except (ApiError, ArchiveError, Fail) as error:
            if "certificate" not in str(error).lower():
                raise
            return False
        return True

    parts = {
        "API client": lambda: asyncio.run(api_client()),
        "http": lambda: perform(http.run, parse(Http, {"connection": "api"}), keys | {"url": server.url}),
        "archive and elasticsearch": lambda: archive(**{f"{ARCHIVE_PREFIX}CACRT": keys["ca.crt"]}),
        "the same with the system's authorities": lambda: archive(SSL_CERT_FILE=authority),
        "webhook": lambda: message(server.url, REQUESTS_CA_BUNDLE=authority),
        "Apprise": lambda: message(server.url.replace("https", "jsons"), REQUESTS_CA_BUNDLE=authority),
        "mail": mail,
    }
    verdicts = {name: accepts(work) for name, work in parts.items()} | {
        "curl": command("curl", "--noproxy", "*", "--cacert", authority, server.url, check=False).returncode == 0,
        "kubectl": command("kubectl", "get", "--raw=/api", check=False).returncode == 0,
    }
    assert verdicts == dict.fromkeys(verdicts, CASES[case][2])


@pytest.mark.parametrize("server", ["tls_postgres", "tls_mysql"])
def test_a_database_is_trusted_by_an_intermediate_and_its_name_is_checked(server, request, certificates):
    url = request.getfixturevalue(server)
    assert run_sql({"url": url, "ca.crt": certificates.intermediate}, "SELECT 1 AS n") == [{"n": 1}]
    for keys in (
        {"url": url.replace("localhost", "127.0.0.1"), "ca.crt": certificates.intermediate},
        {"url": url, "ca.crt": certificates.stranger},
    ):
        with pytest.raises(Fail, match="certificate"):
            run_sql(keys, "SELECT 1")
