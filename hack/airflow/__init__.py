"""Real Airflow, for the tests of `import-airflow` and the comparison with it."""

import os
import subprocess
import sys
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
