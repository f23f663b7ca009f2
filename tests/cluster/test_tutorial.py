"""Follows docs/tutorial.md in an empty folder. The files, the commands and what they print are read from the page."""

import os
import re
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from tests.support import ROOT
from tests.support.stack import command, eventually

pytestmark = pytest.mark.stack


def shows(printed, expected):
    """The expected lines must follow each other. `...` stands for any text, and the widths of columns do not count."""

    def squeezed(text):
        return "\n".join(" ".join(line.split()) for line in text.strip().splitlines())

    pattern = re.escape(squeezed(expected)).replace(re.escape("\n...\n"), r"\n(?s:.*\n)?")
    pattern = pattern.removeprefix(re.escape("...\n")).replace(re.escape("..."), ".*")
    return not expected or re.search(f"(?m)^{pattern}$", squeezed(printed))


class Reader:
    def __init__(self, folder, kubeconfig):
        self.folder = folder
        self.variables = os.environ | {"CLONE": str(ROOT), "KUBECONFIG": str(kubeconfig)}
        self.use(Path(sys.executable).parent)

    def use(self, programs):
        self.variables["PATH"] = f"{programs}:{self.variables['PATH']}"

    def shell(self, line):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "timeout": 600}
        return subprocess.run(["bash", "-ec", line], cwd=self.folder, env=self.variables, **options)

    def type(self, line, expected=""):
        if line.startswith("dagwright get"):
            eventually(lambda: shows(self.shell(line).stdout, expected))
        done = self.shell(line)
        assert shows(done.stdout, expected), f"$ {line}\n{done.stdout}"
        assert done.returncode == int("--wait" in line and " Failed: " in expected), f"$ {line}\n{done.stdout}"


@pytest.mark.parametrize("installs", [False, pytest.param(True, marks=pytest.mark.soak)])
def test_the_tutorial_does_what_it_says(api, tmp_path, installs):
    namespace, kubeconfig = f"test-{uuid.uuid4().hex[:8]}", tmp_path / "kubeconfig"
    page = (ROOT / "docs/tutorial.md").read_text().replace("namespace tutorial", f"namespace {namespace}")
    kubeconfig.write_text(command("kubectl", "config", "view", "--minify", "--flatten").stdout)
    (folder := tmp_path / "empty").mkdir()
    reader, file = Reader(folder, kubeconfig), folder / re.search(r"Save this as `(.*?)`", page)[1]
    try:
        for language, text in re.findall(r"(?ms)^```(\w*)\n(.*?)^```", page):
            assert language in ("sh", "python", "diff", "console")
            if language == "sh" and installs:
                reader.type(text)
                reader.use(folder / ".venv/bin")
            elif language == "python":
                file.write_text(text)
            elif language == "diff":
                old, new = ("".join(re.findall(f"(?m)^[{sign}](.*\n)", text)) for sign in "-+")
                assert old in file.read_text()
                file.write_text(file.read_text().replace(old, new))
            elif language == "console":
                for line, expected in re.findall(r"(?m)^\$ (.*)\n((?:[^$].*\n)*)", text):
                    reader.type(line, expected)
        assert (folder / "sales.yaml").exists()
        assert api.get(f"{api.server}/api/v1/namespaces/{namespace}").status_code == 404
    finally:
        api.delete(f"{api.server}/api/v1/namespaces/{namespace}")
