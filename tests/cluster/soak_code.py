"""The Git and the uv of Dagwright's image, on real pods."""

import os

import pytest
import trustme

from tests.support import bash, env, messages, output, python, secret
from tests.support.code import GitServer, over_ssh, uv_project
from tests.support.stack import setting

pytestmark = pytest.mark.stack


def test_the_images_git_speaks_https_and_ssh_as_any_user(ns, host, tmp_path):
    stranger = {"podTemplate": {"spec": {"securityContext": {"runAsUser": 1234}}}}
    with GitServer(host, tmp_path, authority := trustme.CA()) as server:
        (library := server.repository("library")).push({"n": "1"})
        (repository := server.repository()).write({".gitmodules": '[submodule "s"]\npath = s\nurl = ../library.git'})
        os.mkdir(repository.folder / "s")
        repository.git("update-index", "--add", "--cacheinfo", f"160000,{library.git('rev-parse', 'HEAD')},s")
        repository.push()
        with over_ssh(host, library) as (url, keys):
            ns.create(secret("git", **keys, **{"ca.crt": authority.cert_pem.bytes().decode()}))
            for name, git in (("https", {"url": repository.url, "path": "s"}), ("ssh", {"url": url})):
                ns.start(
                    bash("a", "test -f n"), name=name, code={"git": git | {"connection": "git"}}, defaults=stranger
                )
            for name in ("https", "ssh"):
                assert (status := ns.finished(name, 240))["phase"] == "Succeeded", status["message"]


def test_uv_lock_is_installed_in_a_users_image_and_a_stale_one_is_explained(ns, repository, package_index):
    package_index.add("tool", "1", {"tool.py": "def main(): print('from the tool')"}, scripts={"tool": "tool:main"})
    repository.write({"jobs.py": "def run():\n import subprocess\n return subprocess.getoutput('tool')"})
    uv_project(repository.folder, package_index, "tool")
    repository.push()
    repository.git("tag", "good")
    repository.push({"pyproject.toml": (repository.folder / "pyproject.toml").read_text().replace('"tool"', '"other"')})
    task = python("run", "jobs:run", image=setting("STACK_PYTHON"), env=env(UNRELATED="{{ run_id }}"))
    ns.start(task, code={"git": {"url": repository.url, "ref": "good"}})
    ns.start(python("run", "jobs:run"), name="stale", code={"git": {"url": repository.url}})
    status, stale = ns.finished(seconds=240), ns.finished("stale", 240)
    assert output(status, "run") == "from the tool", messages(status)
    assert "run failed: the environment could not be built: uv.lock does not fit pyproject.toml" in stale["message"]
    for asked in (("why", "stale"), ("logs", "stale", "run"), ("logs", "stale", "@environment")):
        assert "uv.lock does not fit" in ns.cli(*asked)
