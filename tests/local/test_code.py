"""`dagwright run` with code from the working tree, and with environments that pip and uv really build."""

import json
import os

import pytest

from tests.support import bash, container, manifest, messages, output, python
from tests.support.code import uv_project
from tests.support.local import dagwright

JOBS = """
import importlib, importlib.util, multiprocessing, subprocess, sys

def version(name):
    return importlib.import_module(name).VERSION if importlib.util.find_spec(name) else None

def everywhere(name):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        spawned = pool.apply(version, [name])
    child = subprocess.check_output(["python", "-c", f"import dagwright, {name}; print({name}.VERSION)"], text=True)
    return [version(name), spawned, child.strip()]
"""


@pytest.fixture
def run(repository, package_index, tmp_path):
    """Runs the tasks from the repository's working tree, which is never committed."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("PIP_", "UV_"))}
    variables = kept | {"XDG_CACHE_HOME": str(tmp_path / "cache"), "PIP_CONFIG_FILE": os.devnull}
    repository.write({"jobs.py": JOBS})

    def start(*tasks, args=(), **spec):
        spec = {"code": {"git": {"url": repository.url, "connection": "absent"}}} | spec
        spec |= {"tasks": tasks, "defaults": {"env": package_index.env}}
        repository.write({"pipeline.yaml": json.dumps(manifest("Pipeline", "test", **spec))})
        result = dagwright("run", repository.folder / "pipeline.yaml", "--json", *args, env=variables, input="")
        assert result.stdout, result.stderr
        return json.loads(result.stdout)["status"] | {"log": result.stderr}

    return start


def needing(task, *requirements):
    return task | {"python": task["python"] | {"requirements": requirements}}


def test_a_task_gets_the_working_tree_less_what_git_ignores(run, repository, git_server):
    repository.write({".gitignore": "*.env\nbuild/", "prod.env": "", "build/a": "", "src/shop.py": "VERSION = 3"})
    repository.write({"note": "old", "kept": "kept"})
    (repository.folder / "link").symlink_to("kept")
    listing = "(find . -type f | sort | xargs; cat note link kept; python3 -c 'import shop') >$DAGWRIGHT_OUTPUT"
    status = run(
        bash("script", listing),
        container("plain", "sh", "-c", "cat note kept >$DAGWRIGHT_OUTPUT"),
        python("call", "jobs:version", "shop"),
        files={"note": "new ", "link": "over "},
    )
    assert status["phase"] == "Succeeded", status["log"]
    assert (
        output(status, "script")
        == "./.gitignore ./jobs.py ./kept ./link ./note ./pipeline.yaml ./src/shop.py\nnew over kept"
    )
    assert (output(status, "plain"), output(status, "call")) == ("new kept", 3)
    assert git_server.requests == []
    elsewhere = {"git": {"url": "https://git.example.test/other.git"}}
    assert "name one with --code" in run(bash("a"), code=elsewhere)["message"]
    assert run(bash("a", "test -f kept"), code=elsewhere, args=["--code", repository.folder])["phase"] == "Succeeded"
    part = {"git": elsewhere["git"] | {"path": "src"}}
    for folder in (repository.folder, repository.folder / "src"):
        assert run(bash("a", "test -f shop.py"), code=part, args=["--code", folder])["phase"] == "Succeeded"


def test_the_debugger_stays_out_of_a_build_that_fails(run, repository):
    repository.write({"requirements.txt": "absent==1"})
    status = run(python("a", "jobs:version", "absent"), args=["--pdb"])
    assert "absent==1" in status["message"]
    assert "(Pdb)" not in status["log"]


def test_a_lock_hides_the_images_packages_and_binds_further_requirements(run, repository, package_index):
    for name, version in (("yaml", "0.1"), ("yaml", "0.2")):
        package_index.add(name, version)
    package_index.add("extra", "1", requires=["yaml"])
    repository.write({"requirements.txt": "yaml==0.1"})
    tasks = [
        python("locked", "jobs:everywhere", "yaml"),
        python("hidden", "jobs:version", "pydantic"),
        needing(python("more", "jobs:version", "yaml"), "extra==1"),
    ]
    status = run(*tasks, needing(python("against", "jobs:version", "yaml"), "yaml==0.2"))
    assert [output(status, task["name"]) for task in tasks] == [["0.1"] * 3, None, "0.1"], status["log"]
    assert "could not install the requirements beside the locked versions" in messages(status)["against"]
    package_index.requests.clear()
    assert run(*tasks)["phase"] == "Succeeded"
    assert package_index.requests == []


def test_requirements_lie_over_the_images_packages_and_open_ones_stay_current(run, package_index):
    package_index.add("yaml", "0.1")
    tasks = [needing(python(name, "jobs:everywhere", "yaml"), "yaml") for name in "ab"]
    tasks.append(needing(python("image", "click:unstyle", "there"), "yaml"))
    status = run(*tasks, code=None, files={"jobs.py": JOBS})
    assert [output(status, task["name"]) for task in tasks] == [["0.1"] * 3, ["0.1"] * 3, "there"], status["log"]
    assert len(package_index.downloads) == 1
    package_index.add("yaml", "0.2")
    assert output(run(tasks[0], code=None, files={"jobs.py": JOBS}), "a") == ["0.2"] * 3


def test_a_lock_from_pypi_is_installed_from_a_mirror_by_its_hashes(run, repository, package_index):
    package_index.add("tiny", "1")
    package_index.add("fordev", "1")
    more = '[project.scripts]\nshop = "shop:main"\n[dependency-groups]\ndev = ["fordev"]\n[tool.uv]\npackage = true'
    uv_project(repository.folder, package_index, "tiny", more=more)
    lock = (repository.folder / "uv.lock").read_text().replace(f"{package_index.url}/simple", "https://pypi.org/simple")
    main = "import importlib.metadata as m, tiny\ndef main(): print(m.version('shop'), tiny.VERSION)"
    repository.write({"uv.lock": lock.replace(package_index.url, "http://127.0.0.1:1"), "src/shop.py": main})
    package_index.add("tiny", "2")
    status = run(bash("own", "shop >$DAGWRIGHT_OUTPUT"), python("dev", "jobs:version", "fordev"))
    assert (output(status, "own"), output(status, "dev")) == ("1.5 1", None), status["log"]
    assert status["phase"] == "Succeeded"
    package_index.add("tiny", "1", {"tiny.py": "VERSION = 'changed'"})
    repository.write({"uv.lock": (repository.folder / "uv.lock").read_text() + "\n"})
    assert "Hash mismatch" in run(bash("own"))["message"]
