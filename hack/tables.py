"""Gives the nodes an image with pandas, polars and pyarrow, as they are installed here."""

import os
import shutil
import subprocess
import tempfile
from importlib import metadata
from pathlib import Path

IMAGE = "localhost/tables:1"
_PACKAGES = ("numpy", "pandas", "polars", "polars-runtime-32", "pyarrow", "python-dateutil", "tzdata")


def load_image() -> str:
    with tempfile.TemporaryDirectory() as folder:
        for file in (file for name in _PACKAGES for file in metadata.files(name) or ()):
            if not {"..", "tests", "include"} & set(file.parts) and os.path.exists(source := str(file.locate())):
                (target := Path(folder, file)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(source, target)
        os.chmod(folder, 0o755)
        subprocess.run(["hack/stack", "load-image", IMAGE, "hack/airflow/Dockerfile", folder], check=True)
    return IMAGE
