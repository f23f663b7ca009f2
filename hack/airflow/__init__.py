"""Real Airflow, for the tests of `import-airflow` and the comparison with it."""

import os
import subprocess
import sys
from functools import cache
from pathlib import Path

VERSIONS = {2: "2.11.2", 3: "3.3.2"}
_PROVIDERS = ("elasticsearch", "http", "postgres", "docker", "cncf-kubernetes", "smtp")


def python_of(major: int) -> Path:
    """Installs it on first use."""
    folder = Path(os.environ.get("DAGWRIGHT_STACK", "/var/tmp/dagwright"), "tools", f"airflow-{VERSIONS[major]}")
    if not (folder / "installed").exists():
        packages = [f"apache-airflow=={VERSIONS[major]}", *(f"apache-airflow-providers-{name}" for name in _PROVIDERS)]
        # With a newer one, Airflow 2 fails as soon as it has a Fernet key.
        packages += ["cryptography<49"] * (major == 2)
        uv = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, folder], check=True)
        subprocess.run([*uv, "pip", "install", "--python", folder, *packages], check=True)
        (folder / "installed").touch()
    return folder / "bin/python"


@cache
def image_of(major: int) -> str:
    """Builds an image of that Airflow for the nodes of the test cluster if they lack it, and returns its name."""
    image = f"localhost/team-airflow:{major}"
    packages = next(python_of(major).parent.parent.glob("lib/*/site-packages"))
    load = ["hack/stack", "load-image", image, "hack/airflow/Dockerfile", str(packages)]
    nodes = subprocess.run(["kubectl", "get", "nodes", "-o", "json"], check=True, capture_output=True, text=True)
    if f'"{image}"' not in nodes.stdout:
        subprocess.run(load, check=True, capture_output=True, cwd=Path(__file__).parents[2])
    return image
