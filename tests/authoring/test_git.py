"""Pipelines that refer to Git: what `build` writes, and what `lint` and `run` find in the working tree."""

import json

import pytest
import yaml
from click.testing import CliRunner

from dagwright.cli.main import main
from tests.support import manifest, output, python
from tests.support.local import dagwright

PIPELINE = """
from dagwright import Pipeline, task
from shop.settings import REGIONS

@task
def count(region):
    from shop.heavy import rows
    return rows(region)

with Pipeline("sales"):
    count.each(REGIONS)
"""
PROJECT = {
    "sales/pyproject.toml": "",
    "sales/flows/daily.py": PIPELINE,
    "sales/src/shop/__init__.py": "",
    "sales/src/shop/settings.py": "REGIONS = ['north', 'east']",
    "sales/src/shop/heavy.py": "rows = len",
    "sales/large.csv": "1,2\n" * 500_000,
}


def cli(*args):
    return CliRunner().invoke(main, [*map(str, args)])


@pytest.fixture
def flows(repository):
    return repository.folder / "sales/flows"


def built(flows, *options):
    assert (result := cli("build", flows, *options)).exit_code == 0, result.output
    return yaml.safe_load((flows / "daily.yaml").read_text())["spec"]


def test_build_pins_the_pushed_commit_and_never_the_remotes_login(repository, flows):
    commit = repository.push(PROJECT | {"shared/a.sql": "1"})
    repository.git("remote", "set-url", "origin", repository.url.replace("//", "//me:Kq7vR2mX@"))
    spec = built(flows, "--git", "--connection", "git")
    assert spec["code"]["git"] == {"url": repository.url, "ref": commit, "path": "sales", "connection": "git"}
    assert list(spec["code"]["builtFrom"]) == ["flows/daily.py", "src/shop/__init__.py", "src/shop/settings.py"]
    assert "files" not in spec
    assert output(json.loads(dagwright("run", flows / "daily.yaml", "--json").stdout)["status"], "count") == [5, 4]

    repository.push({"elsewhere.txt": ""})
    assert cli("build", flows, "--git", "--connection", "git", "--check").exit_code == 0
    assert "was built with --git" in cli("build", flows).output
    (flows / "sql").symlink_to("../../shared")
    repository.push()
    repository.write({"shared/a.sql": "2"})
    assert "shared/a.sql would not be in the commit" in cli("build", flows, "--git").output
    repository.git("commit", "--all", "--message=unpushed")
    assert "is on no branch of origin" in cli("build", flows, "--git").output
    repository.git("push", "origin", "HEAD")
    assert built(flows, "--git")["code"]["git"]["ref"] == repository.git("rev-parse", "HEAD")


def test_a_graph_does_not_run_on_files_that_would_give_another(repository, flows):
    repository.write(
        PROJECT | {"sales/flows/daily.py": PIPELINE.replace('"sales"', '"sales", code={"git": {"ref": "main"}}')}
    )
    assert built(flows)["code"]["git"] == {"url": repository.url, "path": "sales", "ref": "main"}
    repository.write({"sales/src/shop/heavy.py": "rows = str.upper"})
    assert "0 warnings" in cli("lint", flows / "daily.yaml").output
    repository.write({"sales/src/shop/settings.py": "REGIONS = ['west']"})
    assert "src/shop/settings.py has changed since" in cli("lint", flows / "daily.yaml").output
    assert "settings.py in commit working-tree is not the one" in dagwright("run", flows / "daily.yaml").stdout
    assert output(json.loads(dagwright("run", flows / "daily.py", "--json").stdout)["status"], "count") == ["WEST"]
    repository.write({".gitignore": "settings.py"})
    assert "src/shop/settings.py, which Git ignores" in cli("build", flows).output


def test_lint_reads_the_working_tree(repository):
    tasks = [python("a", "jobs:laod"), python("b", "jobs:load"), python("c", "of_the_lock:any")]
    body = manifest("Pipeline", "test", code={"git": {"url": repository.url}}, tasks=tasks)
    repository.write({"p.yaml": json.dumps(body), "src/jobs.py": "def load(day): ...", "requirements.txt": "-r gone"})
    told = cli("lint", repository.folder / "p.yaml").output
    for words in ("did you mean 'load'", "load takes day", "needs gone, which does not exist", "0 errors, 3 warnings"):
        assert words in told
