"""A real Git server and a package index, which pods reach on the host's end of the cluster's link."""

import asyncio
import base64
import contextlib
import hashlib
import json
import os
import re
import shutil
import ssl
import subprocess
import sys
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.support import ROOT
from tests.support.stack import setting

_AUTHOR = {f"GIT_{who}_{what}": "tester@example.test" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
_NO_SETTINGS = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


def git(folder, *args):
    variables = os.environ | _AUTHOR | _NO_SETTINGS
    done = subprocess.run(["git", *map(str, args)], cwd=folder, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


class _Handler(BaseHTTPRequestHandler):
    def reply(self, status, content=b"", headers=()):
        self.send_response(status)
        for name, value in (*headers, ("Content-Length", len(content))):
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content if self.command != "HEAD" else b"")

    def respond(self):
        body, login = self.rfile.read(int(self.headers.get("Content-Length", 0))), self.server.login
        self.server.requests.append(self.path)
        self.server.logins.append(given := self.headers.get("Authorization"))
        if login and given != f"Basic {base64.b64encode(':'.join(login).encode()).decode()}":
            self.reply(401, headers=[("WWW-Authenticate", 'Basic realm="test"')])
        else:
            self.reply(*self.server.answer(self, body))

    do_GET = do_HEAD = do_POST = respond

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    """Set `login` to a name and a password to require those. `requests` has the paths that were asked for."""

    def __init__(self, host, folder, authority=None):
        super().__init__((host, 0), _Handler)
        self.folder, self.login, self.requests, self.logins = folder, None, [], []
        self.url = f"{'https' if authority else 'http'}://{host}:{self.server_port}"
        if authority:
            authority.issue_cert(host).configure_cert(tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        folder.mkdir(parents=True, exist_ok=True)
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Repository:
    """A working tree in `folder`, whose remote `origin` is served at `url`."""

    def __init__(self, folder, bare, url):
        self.folder, self.bare, self.url = folder, bare, url
        git(bare.parent, "init", "--bare", "--initial-branch=main", bare)
        git(bare.parent, "init", "--initial-branch=main", folder)
        self.git("remote", "add", "origin", url)
        self.git("remote", "set-url", "--push", "origin", bare)

    def git(self, *args):
        return git(self.folder, *args)

    def write(self, files):
        """Takes a folder to copy, or texts by path. None removes a file."""
        if isinstance(files, Path):
            shutil.copytree(files, self.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
            return
        for name, text in files.items():
            (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            path.unlink() if text is None else path.write_text(text)

    def push(self, files=None, *, amend=False):
        """Commits the working tree with those files and pushes it, with `amend` by force. Returns the commit."""
        self.write(files or {})
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--message=change", *["--amend"] * amend)
        self.git("push", "--force", "--tags", "origin", "HEAD")
        return self.git("rev-parse", "HEAD")


class GitServer(Server):
    """Serves repositories through Git's own http-backend."""

    def repository(self, name="project"):
        return Repository(self.folder / name, self.folder / f"{name}.git", f"{self.url}/{name}.git")

    def answer(self, request, body):
        path, _, query = request.path.partition("?")
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.folder),
            "GIT_HTTP_EXPORT_ALL": "1",
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "REQUEST_METHOD": request.command,
            "CONTENT_TYPE": request.headers.get("Content-Type", ""),
            "GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
            "HTTP_CONTENT_ENCODING": request.headers.get("Content-Encoding", ""),
        }
        written = subprocess.run(["git", "http-backend"], input=body, env=variables, capture_output=True).stdout
        head, _, content = written.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return int(headers.pop("Status", "200")[:3]), content, headers.items()


@contextlib.contextmanager
def over_ssh(host, repository):
    """Serves the repository over SSH. Yields its URL, and the keys of a Secret that opens it."""
    import asyncssh

    async def upload(session):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        child = await asyncio.create_subprocess_exec("git", "upload-pack", repository.bare, **pipes)

        async def relay(source, target):
            while piece := await source.read(1 << 16):
                target.write(piece)
            target.write_eof()

        await asyncio.gather(relay(session.stdin, child.stdin), relay(child.stdout, session.stdout))
        session.exit(await child.wait())

    async def listen():
        known = asyncssh.import_authorized_keys(theirs.export_public_key().decode())
        options = {"authorized_client_keys": known, "process_factory": upload, "encoding": None}
        return await asyncssh.listen(host, 0, server_host_keys=[ours], **options)

    ours, theirs = (asyncssh.generate_private_key("ssh-ed25519") for _ in range(2))
    port = (server := (loop := asyncio.new_event_loop()).run_until_complete(listen())).get_port()
    (thread := threading.Thread(target=loop.run_forever, daemon=True)).start()
    keys = {"ssh-privatekey": theirs.export_private_key().decode()}
    try:
        yield (
            f"ssh://git@{host}:{port}/project.git",
            keys | {"known_hosts": f"[{host}]:{port} {ours.export_public_key().decode()}"},
        )
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        server.close()
        loop.run_until_complete(asyncio.sleep(0.05))
        loop.close()


def _project_of(wheel):
    return re.sub(r"[-_.]+", "-", wheel.name.partition("-")[0]).lower()


class PackageIndex(Server):
    """A simple index of the wheels in its folder. Give `env` to the tasks, as in `defaults={"env": index.env}`."""

    @property
    def variables(self):
        return {"PIP_INDEX_URL": f"{self.url}/simple", "PIP_TRUSTED_HOST": self.url.partition("://")[2]}

    @property
    def env(self):
        return [{"name": name, "value": value} for name, value in self.variables.items()]

    @property
    def downloads(self):
        return [path.rpartition("/")[2] for path in self.requests if path.endswith(".whl")]

    def add(self, name, version, files=None, requires=(), scripts=None):
        """Adds a tiny wheel. Unless `files` says otherwise, it is a module with a `VERSION`."""
        info = f"{name}-{version}.dist-info"
        needs = "".join(f"Requires-Dist: {each}\n" for each in requires)
        entry_points = "".join(f"{script} = {target}\n" for script, target in (scripts or {}).items())
        contents = (files or {f"{name}.py": f"VERSION = {version!r}\n"}) | {
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            f"{info}/entry_points.txt": f"[console_scripts]\n{entry_points}",
        }
        contents[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in (*contents, f"{info}/RECORD"))
        with zipfile.ZipFile(self.folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
            for path, text in contents.items():
                wheel.writestr(zipfile.ZipInfo(path), text)

    def add_real(self, *requirements):
        """Adds what pip would install in Dagwright's image. Takes pip's arguments, and downloads once for each list."""
        version = re.search(r"BASE=python:([\d.]+)", (ROOT / "Dockerfile").read_text())[1]
        asked = [Path(each).read_text() if os.path.isfile(each) else each for each in requirements]
        kept = Path(setting("STACK_TOOLS"), "wheels", hashlib.sha256(repr([version, asked]).encode()).hexdigest()[:16])
        if not kept.exists():
            partial = kept.with_suffix(f".{os.getpid()}")
            pip = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:"]
            subprocess.run([*pip, "--python-version", version, "--dest", partial, *requirements], check=True)
            # Another test may have got there first.
            with contextlib.suppress(OSError):
                partial.rename(kept)
            shutil.rmtree(partial, ignore_errors=True)
        for wheel in kept.iterdir():
            (self.folder / wheel.name).unlink(missing_ok=True)
            (self.folder / wheel.name).symlink_to(wheel)

    def answer(self, request, _):
        kind, _, name = request.path.strip("/").partition("/")
        wheels = sorted(self.folder.glob("*.whl"))
        if kind == "simple" and (found := [each for each in wheels if _project_of(each) == name]):
            hashes = {each.name: hashlib.sha256(each.read_bytes()).hexdigest() for each in found}
            links = "".join(f'<a href="/wheels/{file}#sha256={each}">{file}</a>\n' for file, each in hashes.items())
            return 200, links.encode(), [("Content-Type", "text/html")]
        return next(((200, each.read_bytes()) for each in wheels if (kind, name) == ("wheels", each.name)), (404,))


@pytest.fixture
def host(request):
    """Where the test's servers listen."""
    return setting("STACK_HOST") if request.node.get_closest_marker("stack") else "127.0.0.1"


@pytest.fixture
def git_server(host, tmp_path):
    with GitServer(host, tmp_path / "git") as server:
        yield server


@pytest.fixture
def repository(git_server):
    return git_server.repository()


@pytest.fixture
def package_index(host, tmp_path):
    with PackageIndex(host, tmp_path / "index") as server:
        yield server


def uv_project(folder, index, *dependencies, more=""):
    """Writes a pyproject.toml, and has uv lock it against the index. `more` goes on with the table `project`."""
    project = f'name = "shop"\nversion = "1.5"\nrequires-python = ">=3.9"\ndependencies = {json.dumps(dependencies)}'
    (folder / "pyproject.toml").write_text(f"[project]\n{project}\n{more}\n")
    options = ["--quiet", "--no-cache", "--python", sys.executable, "--default-index", f"{index.url}/simple"]
    subprocess.run([sys.executable, "-m", "uv", "lock", *options], cwd=folder, check=True)
    index.requests.clear()
