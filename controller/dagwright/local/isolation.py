"""Starts the runner on this machine so that a task can import only what it could in its pod.

Every task of a local run imports this module, so it imports little itself.
"""

import os
import sys
from importlib.machinery import BuiltinImporter, FrozenImporter, ModuleSpec, PathFinder
from typing import Any

_BOOT = "import sys; sys.path.insert(0, {!r}); from dagwright.local.isolation import main; sys.exit(main({}))"


def isolated_runner(*, has_image: bool) -> list[str]:
    """Returns the runner's command. The packages of this Python stand in for those of a task's own image."""
    home = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    return [sys.executable, "-P", "-c", _BOOT.format(home, has_image)]


def _is_for_packages(folder: str) -> bool:
    return folder.endswith(("site-packages", "dist-packages"))


class _OnlyOurImage(PathFinder):
    """Does not find the installed packages that Dagwright's image lacks. A task's environment is added later."""

    folders = tuple(filter(_is_for_packages, sys.path))

    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = super().find_spec(name, path, target)
        if spec is None or path is not None:
            return spec
        place = next(iter(spec.submodule_search_locations or ()), spec.origin or "")
        if os.path.dirname(place) not in cls.folders:
            return spec
        from dagwright.runner.image import modules_of_our_image

        return spec if name in modules_of_our_image() else None


def main(has_image: bool) -> int:
    home, standard, given = sys.path.pop(0), os.path.dirname(os.__file__), os.environ.get("PYTHONPATH", "").split(":")
    # A project that is installed for editing has put its folder on the path, or a finder of its own.
    path = [e for e in sys.path if e.startswith(standard) or e.endswith(".zip") or _is_for_packages(e) or e in given]
    sys.path[:] = dict.fromkeys([*path, home])
    kept = [finder for finder in sys.meta_path if getattr(finder, "__module__", "") == "_distutils_hack"]
    sys.meta_path[:] = [*kept, BuiltinImporter, FrozenImporter, PathFinder if has_image else _OnlyOurImage]
    from dagwright.runner import supervisor

    return supervisor.main()
