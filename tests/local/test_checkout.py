"""What the pod that fetches code does, against a real Git server. A folder is its store."""

import os
import tarfile
import tempfile

import pytest
import trustme

from dagwright.runner.code import LOGIN_PREFIX, PLAN_FILE, checkout
from dagwright.runner.code.git import ignored_in
from dagwright.runner.code.platform import platform_name
from dagwright.runner.code.requirements import leaves_open, local_path
from dagwright.runner.protocol import STORE_VARIABLE, Fail
from tests.support.code import GitServer, git, over_ssh


@pytest.fixture
def fetch(tmp_path, monkeypatch):
    """Returns what a run would pin, with the folders `files` and `lock` as the system's own library unpacks them."""
    monkeypatch.setenv(STORE_VARIABLE, str(store := tmp_path / "store"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def run(url, ref="HEAD", path="", lock_file=None, built_from=None, **login):
        with monkeypatch.context() as patch:
            for key, value in login.items():
                patch.setenv(LOGIN_PREFIX + key, value)
            about = checkout.run(f"code/{os.urandom(4).hex()}", url, ref, path, lock_file, built_from or {})
        folders = {
            part: store / about["key"] / f"{part}.unpacked" for part in ("files", "lock") if part in (*about, "files")
        }
        for folder in folders.values():
            with tarfile.open(folder.with_suffix("")) as archive:
                archive.extractall(folder, filter="data")
        return about | folders | {"hash": about.get("lock")}

    return run


def names(folder):
    return sorted(str(each.relative_to(folder)) for each in folder.rglob("*") if not each.is_dir())


def test_a_ref_is_what_git_says_it_is(fetch, repository):
    first = repository.push({"n": "1"})
    repository.git("tag", "--annotate", "--message=x", "v1")
    repository.git("tag", "both")
    second = repository.push({"n": "2"})
    repository.git("push", "origin", "HEAD:refs/heads/both", "HEAD:refs/heads/team/v1", f"{first}:refs/pull/7/head")
    named = {"HEAD": second, "main": second, "v1": first, "refs/heads/both": second, "refs/pull/7/head": first}
    for ref, commit in (named | {first: first}).items():
        found = fetch(repository.url, ref)
        assert (found["commit"], names(found["files"])) == (commit, ["n"])
        assert (found["files"] / "n").read_text() == repository.git("show", f"{commit}:n")
    refused = {"both": "both a branch and a tag", "mian": "no branch or tag named 'mian'", first[:8]: "id in full"}
    for ref, cause in (refused | {"1" * 40: "has no commit 1111"}).items():
        with pytest.raises(Fail, match=cause):
            fetch(repository.url, ref)
    with pytest.raises(Fail, match="has no folder 'n'"):
        fetch(repository.url, path="n")
    with pytest.raises(Fail, match="not found"):
        fetch(repository.url.replace("project", "other"))


def test_https_takes_a_token_and_a_private_authority(fetch, tmp_path):
    with GitServer("127.0.0.1", tmp_path / "git", authority := trustme.CA()) as server:
        commit = (repository := server.repository()).push({"n": "1"})
        server.login, trust = (
            ("x-token-auth", token := "a$b 'c\"\\d%s"),
            {"ca.crt": authority.cert_pem.bytes().decode()},
        )
        assert fetch(repository.url, token=f"{token}\n", **trust)["commit"] == commit
        for login, cause in (
            ({"token": token}, "put its authority in the connection's ca.crt"),
            (trust, "the server asks for a login"),
            (trust | {"password": "wrong"}, "the server refused the login"),
            ({"tokn": token}, "has none of the keys"),
        ):
            with pytest.raises(Fail, match=cause):
                fetch(repository.url, **login)


def test_ssh_takes_a_key_and_only_a_known_host(fetch, repository):
    commit = repository.push({"n": "1"})
    with over_ssh("127.0.0.1", repository) as (url, keys), over_ssh("127.0.0.1", repository) as (_, others):
        assert fetch(url, **keys)["commit"] == commit
        for wrong, cause in (("known_hosts", "not in the known_hosts"), ("ssh-privatekey", "refused the login")):
            with pytest.raises(Fail, match=cause):
                fetch(url, **keys | {wrong: others[wrong]})
        with pytest.raises(Fail, match="SSH needs a Secret with the keys"):
            fetch(url, **keys | {"known_hosts": ""})


def test_submodules_come_along_and_only_their_own_server_gets_the_login(fetch, git_server, repository, tmp_path):
    def add_submodule(path, url, commit):
        git(repository.folder, "config", "--file=.gitmodules", f"submodule.{path}.path", path)
        git(repository.folder, "config", "--file=.gitmodules", f"submodule.{path}.url", url)
        (repository.folder / path).mkdir(parents=True)
        repository.git("update-index", "--add", "--cacheinfo", f"160000,{commit},{path}")

    with GitServer("127.0.0.1", tmp_path / "elsewhere") as elsewhere:
        pinned = (library := git_server.repository("library")).push({"n": "1"})
        library.push({"n": "2"})
        add_submodule("app/library", "../library.git", pinned)
        add_submodule("foreign", (foreign := elsewhere.repository()).url, foreign.push({"n": "3"}))
        repository.push({"app/main.py": ""})
        git_server.login = elsewhere.login = "me", "secret"
        files = fetch(repository.url, path="app", username="me", password="secret")["files"]
        assert (names(files), (files / "library/n").read_text()) == (["library/n", "main.py"], "1")
        assert names(fetch(repository.url, path="app/library", username="me", password="secret")["files"]) == ["n"]
        with pytest.raises(Fail, match="asks for a login"):
            fetch(repository.url, username="me", password="secret")
        assert set(elsewhere.logins) == {None}
        git_server.login = None
        for name, target in (("linked/all", "../app/library"), ("linked/one", "../app/library/n"), ("current", "app")):
            (link := repository.folder / name).parent.mkdir(exist_ok=True)
            link.symlink_to(target)
        repository.push()
        assert names(fetch(repository.url, path="linked")["files"]) == ["all/n", "one"]
        assert names(fetch(repository.url, path="current")["files"]) == ["library/n", "main.py"]
        (repository.folder / "app/stray").mkdir()
        repository.git("update-index", "--add", "--cacheinfo", f"160000,{pinned},app/stray")
        repository.push()
        with pytest.raises(Fail, match=r"add it to \.gitmodules"):
            fetch(repository.url, path="app")


def test_a_submodule_of_a_working_tree_has_its_own_ignored_files(git_server, repository, tmp_path):
    (library := git_server.repository("library")).push({".gitignore": ".env"})
    repository.git("submodule", "add", library.url, "lib")
    repository.write({"lib/.env": ""})
    assert ignored_in(repository.folder, tmp_path / "git") == {repository.folder / "lib/.env"}


@pytest.mark.parametrize("target", ["my.lib", "my.lib[x]", '"my.lib"', "./my.lib"])
def test_an_editable_name_is_a_folder_and_never_a_package_of_the_index(fetch, repository, target):
    repository.push({"requirements.txt": f"-e {target}", "my.lib/setup.py": ""})
    lock = fetch(repository.url)["lock"]
    assert (lock / "requirements.txt").read_text() == "./my.lib" + "[x]" * ("[" in target)
    assert "my.lib/setup.py" in names(lock)


@pytest.mark.parametrize(
    ("text", "is_open"),
    [
        ("a==1; python_version < '3.9'\na; python_version >= '3.9'", True),
        ("a==1; python_version < '3.9'\na>=1 ; python_version<\"3.9\"", False),
        ("a==1\na[x]; python_version >= '3.9'", False),
        ("-c base.txt\n-r base.txt", True),
        ("-c base.txt", False),
    ],
)
def test_a_pin_closes_only_what_it_applies_to(fetch, repository, text, is_open):
    repository.push({"requirements.txt": text, "base.txt": "a>=1"})
    assert fetch(repository.url)["unpinned"] == is_open


@pytest.mark.parametrize("name", [".config/pip/pip.conf", ".pip/pip.conf", ".config/uv/uv.toml"])
def test_an_index_in_a_users_settings_tells_environments_apart(tmp_path, monkeypatch, name):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    (file := tmp_path / name).parent.mkdir(parents=True)
    found = []
    for url in ("https://me:old@one.test", "https://me:new@one.test", "https://me:new@two.test"):
        file.write_text(f"index-url = {url}")
        found.append(platform_name())
    assert found[0] == found[1] != found[2]


def test_links_and_modes_are_kept_and_what_cannot_work_is_refused(fetch, repository):
    repository.write({"app/run.sh": "true", "shared/sql/a.sql": "select 1", "app/.hidden": ""})
    (app := repository.folder / "app").joinpath("run.sh").chmod(0o755)
    (app / "same").symlink_to("../app/run.sh")
    (app / "sql").symlink_to("../shared/sql")
    repository.push()
    files = fetch(repository.url, path="app/")["files"]
    assert names(files) == [".hidden", "run.sh", "same", "sql/a.sql"]
    assert (os.readlink(files / "same"), os.access(files / "run.sh", os.X_OK)) == ("run.sh", True)
    for target, cause in (
        ("../../home", "outside"),
        ("../.git", "outside"),
        ("..", "back to itself"),
        ("../no", "exist"),
    ):
        (app / "odd").symlink_to(target)
        repository.push()
        with pytest.raises(Fail, match=f"app/odd is a link.*{cause}"):
            fetch(repository.url, path="app")
        (app / "odd").unlink()
    repository.push({"shared/big.csv": "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"})
    with pytest.raises(Fail, match=r"shared/big\.csv is in Git LFS"):
        fetch(repository.url)
    assert fetch(repository.url, path="app")


def test_the_hash_of_a_lock_follows_all_that_it_includes_and_nothing_else(fetch, repository):
    def lock_after(files):
        repository.push(files)
        return fetch(repository.url)

    first = lock_after(
        {
            "requirements.txt": "-r deps/a.txt # the rest\n-e ./lib[fast]\n",
            "deps/a.txt": "--constraint=b.txt\n-r ../requirements.txt\ntiny \\\n >=1",
            "deps/b.txt": "Tiny==1",
            "lib/setup.py": "",
            "jobs.py": "",
        }
    )
    assert names(first["lock"]) == [PLAN_FILE, "deps/a.txt", "deps/b.txt", "lib/setup.py", "requirements.txt"]
    assert not first["unpinned"]
    assert lock_after({"jobs.py": "changed"})["hash"] == first["hash"]
    changes = [lock_after({"lib/setup.py": "changed"}), lock_after({"deps/b.txt": "tiny<2"})]
    assert len({each["hash"] for each in (first, *changes)}) == 3
    assert changes[1]["unpinned"]
    for files, cause in (
        ({"requirements.txt": "-r ../up.txt"}, "outside spec.code.git.path"),
        ({"requirements.txt": "-r gone.txt"}, "needs gone.txt, which does not exist"),
        ({"requirements.txt": None, "pyproject.toml": "[project]\ndependencies = ['a']"}, "no lock is beside it"),
        ({"poetry.lock": ""}, "poetry.lock cannot be installed"),
        ({"uv.lock": "<<<<<<< HEAD"}, "uv.lock cannot be read"),
    ):
        with pytest.raises(Fail, match=cause):
            lock_after(files)
    assert fetch(repository.url, lock_file="")["hash"] is None


@pytest.mark.parametrize(
    ("requirement", "is_open", "path"),
    [
        ("a", True, None),
        ("a[x]>=1; python_version == '3.9'", True, None),
        ("a==1.*", True, None),
        ("a[x] == 1.2rc1 ; os_name == 'a/b'", False, None),
        ("a==1 --hash=sha256:00", False, None),
        ("a @ git+https://host/a.git@main", True, None),
        (f"git+https://host/a.git@{'0' * 40}#egg=a", False, None),
        ("a @ https://host/main.zip", True, None),
        ("https://host/a-1.0-py3-none-any.whl", False, None),
        ("a @ https://host/a/archive/refs/heads/release-1.2.zip", True, None),
        ("a @ https://host/a/-/archive/1.2/a-1.2.zip", True, None),
        ("a @ https://host/a/archive/refs/tags/v1.2.zip", False, None),
        ("git+${HOST}/a.git@main", True, None),
        (".[x]", False, "."),
        ("a-1.whl", False, "a-1.whl"),
        ("a @ file:///opt/a", False, "/opt/a"),
    ],
)
def test_what_a_requirement_names(requirement, is_open, path):
    assert (leaves_open([requirement]), local_path(requirement)) == (is_open, path)
