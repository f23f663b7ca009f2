"""Helps to test the `sql` kind: its work in this process, the servers' own clients, and servers that speak TLS."""

import contextlib
import json
import os
import pwd
import shlex
import shutil
import socket
import subprocess
import tempfile
import uuid
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
import trustme

from dagwright.runner.kinds import sql
from dagwright.runner.kinds.support import Connection
from dagwright.runner.protocol import TaskError, encode_output
from tests.support.servers import PASSWORD
from tests.support.stack import eventually, setting


def run_sql(keys, query, params=None, rows=None, transaction=True, sender=None):
    """Does what the task's process does, and returns the output as the next task would get it."""
    with pytest.MonkeyPatch.context() as patch:
        for key, value in keys.items():
            patch.setenv(f"SQL_TEST_{key}", value)
        found = sql.run(Connection("db", "SQL_TEST_"), query, params or {}, rows, transaction, sender)
        return json.loads(encode_output(found))


def program(folder, name):
    return f"{setting('STACK_TOOLS')}/{folder}/bin/{name}"


def _output(command, stdin=""):
    result = subprocess.run(command, input=stdin.encode(), capture_output=True, timeout=60)
    assert result.returncode == 0, result.stderr.decode()
    return result.stdout.decode(errors="backslashreplace")


def postgres_url(keys):
    return "postgresql://{username}:{password}@{host}/{database}".format(**keys)


def psql(keys, script):
    url = f"{postgres_url(keys)}?client_encoding=UTF8"
    return _output([program("servers", "psql"), "-XAqt", "-v", "ON_ERROR_STOP=1", url], script)


def pg_dump(keys):
    return _output([program("servers", "pg_dump"), "--restrict-key=test", postgres_url(keys)])


def mariadb_client(keys, script):
    url = urlsplit(keys["url"])
    login = [f"--host={url.hostname}", f"--user={url.username}", f"--password={url.password}", url.path[1:]]
    options = ["--no-defaults", "--default-character-set=utf8mb4", "--batch", "--skip-column-names"]
    return _output([*shlex.split(setting("STACK_MARIADB_CLIENT")), *options, *login], script)


@pytest.fixture(scope="session")
def certificates():
    """An authority, another, and a client's certificate. The servers' is for `localhost` alone, by an intermediate."""
    authority = trustme.CA()
    intermediate = authority.create_child_ca()
    server, client = intermediate.issue_cert("localhost"), authority.issue_cert("client", common_name="holder")
    return SimpleNamespace(
        authority=authority.cert_pem.bytes().decode(),
        intermediate=intermediate.cert_pem.bytes().decode(),
        stranger=trustme.CA().cert_pem.bytes().decode(),
        server=server.private_key_and_cert_chain_pem.bytes().decode(),
        client={
            "tls.crt": client.cert_chain_pems[0].bytes().decode(),
            "tls.key": client.private_key_pem.bytes().decode(),
        },
    )


@contextlib.contextmanager
def _own_server(certificates, files, set_up, serve, url):
    """Runs a server on loopback, in a folder of its own, and gives its port. Neither server will run as root."""
    user = pwd.getpwnam("nobody") if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as home, socket.socket() as free, tempfile.TemporaryFile() as log:
        for name, text in (files | {"ca.pem": certificates.authority, "server.pem": certificates.server}).items():
            Path(home, name).write_text(text)
            Path(home, name).chmod(0o600)
        for path in (home, *Path(home).iterdir()) if user else ():
            shutil.chown(path, user.pw_uid)
        options = {"cwd": home, "stdout": log, "stderr": log} | ({"user": user.pw_uid} if user else {})
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]

        def start(command):
            return subprocess.Popen([word.format(home=home, port=port) for word in command], **options)

        def logged():
            log.seek(0)
            return log.read().decode()

        def answers():
            assert server.poll() is None, logged()
            with contextlib.suppress(TaskError):
                return run_sql({"url": url.format(port=port)}, "SELECT 1")

        assert start(set_up).wait() == 0, logged()
        free.close()
        server = start(serve)
        try:
            eventually(answers)
            yield port
        finally:
            server.terminate()
            server.wait()


@pytest.fixture(scope="session")
def tls_postgres(certificates):
    """A PostgreSQL where `tester` logs in with a password, and `holder` only with a certificate."""
    rules = "hostssl all holder all cert\nhost all all all scram-sha-256\n"
    set_up = [program("servers", "initdb"), "-Ddata", "-Utester", "--pwfile=password", "-EUTF8", "--locale=C", "-N"]
    serve = [program("servers", "postgres"), "-Ddata", "-h127.0.0.1", "-p{port}", "-k{home}", "-F", "--ssl=on"]
    serve += ["--hba_file={home}/rules", "--ssl_ca_file={home}/ca.pem"]
    serve += ["--ssl_cert_file={home}/server.pem", "--ssl_key_file={home}/server.pem"]
    url = f"postgresql://tester:{PASSWORD}@localhost:{{port}}/postgres"
    with _own_server(certificates, {"password": PASSWORD, "rules": rules}, set_up, serve, url) as port:
        run_sql({"url": url.format(port=port)}, "CREATE USER holder")
        yield url.format(port=port)


@pytest.fixture(scope="session")
def tls_mysql(certificates):
    """The same with MySQL itself, which differs from the stack's MariaDB in more than TLS."""
    users = (
        f"CREATE USER tester IDENTIFIED BY '{PASSWORD}';\nGRANT ALL ON *.* TO tester;\n"
        f"CREATE USER holder IDENTIFIED BY '{PASSWORD}' REQUIRE X509;\n"
    )
    mysqld = [program("mysql", "mysqld"), "--no-defaults", "--datadir={home}/data", "--innodb-redo-log-capacity=8M"]
    mysqld += ["--skip-log-bin", "--performance-schema=off", "--innodb-doublewrite=off", "--innodb-use-native-aio=off"]
    mysqld += ["--ssl-ca={home}/ca.pem", "--ssl-cert={home}/server.pem", "--ssl-key={home}/server.pem"]
    serve = [*mysqld, "--bind-address=127.0.0.1", "--port={port}", "--socket={home}/socket", "--mysqlx=off"]
    serve += ["--skip-name-resolve", "--init-file={home}/users.sql"]
    url = f"mysql://tester:{PASSWORD}@localhost:{{port}}/"
    with _own_server(certificates, {"users.sql": users}, [*mysqld, "--initialize-insecure"], serve, url) as port:
        yield url.format(port=port)


@pytest.fixture
def mysql(tls_mysql):
    """The keys of a Secret for a new database in MySQL."""
    name = f"test_{uuid.uuid4().hex[:8]}"
    run_sql({"url": tls_mysql}, f"CREATE DATABASE {name}")
    return {"url": tls_mysql + name}
