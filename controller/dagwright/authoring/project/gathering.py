"""Gathers what a pod needs to import a Python file and call its functions."""

import ast
import os
import sys
from collections.abc import Collection, Iterable
from fnmatch import fnmatch
from functools import cached_property, lru_cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from dagwright.api import limits
from dagwright.authoring.imports import files_of, imports_in, parsed, tree_of
from dagwright.authoring.project.layout import is_installed
from dagwright.authoring.project.loading import Loaded
from dagwright.authoring.project.mentions import Mentions
from dagwright.authoring.project.sifting import BUILT, IGNORED, OUTSIDE, PRIVATE, Sieve, may_hold_a_password

# A file that only lies beside a module, and that no code names, is not worth a large share of the manifest.
_LARGEST_UNNAMED = 64 * limits.KIB


@lru_cache(maxsize=4096)
def _read(source: bytes, package: str) -> tuple[list[str], Mentions]:
    """Returns what a module imports and mentions. Many pipelines share a module, and it is read only once."""
    return sorted(set(imports_in(tree := tree_of(source), package))), Mentions(tree)


class Gathered:
    """Follows imports and mentions from the file. A package is taken whole, with its data."""

    def __init__(self, loaded: Loaded, modules: Iterable[str], *, with_the_file: bool) -> None:
        """Starts from the file, if a pod imports that, and from other modules that tasks name."""
        self._loaded, self._layout = loaded, loaded.layout
        self._sieve = Sieve(self._layout.roots[-1], self._layout.file)
        self.files: set[Path] = set()
        # The code cannot do without the first of these, and may do without the second. Each comes with the reason.
        self.missing: dict[Path, str] = {}
        self.left_out: dict[Path, str] = {}
        # Modules are imported from these folders, and relative paths start at those.
        self._import_folders, self._anchors = {self._layout.folders[0]}, set[Path]()
        self._walked: set[Path] = set()
        self._tops: dict[str, list[Path]] = {}
        self._unread: list[Path] = []
        if with_the_file:
            self._add([self._layout.file])
            self._follow_the_import()
        for module in modules:
            self._import(module)
        while self._unread:
            self._follow(self._unread.pop())

    @cached_property
    def base(self) -> Path:
        """Returns the folder that a task starts in, from which the files are named."""
        return Path(os.path.commonpath([*(file.parent for file in self.files), *self._import_folders, *self._anchors]))

    @cached_property
    def path(self) -> list[str]:
        return self.path_from(self.base)

    @cached_property
    def import_folders(self) -> list[Path]:
        in_order = dict.fromkeys((self._layout.folders[0], *self._loaded.path, *sorted(self._import_folders)))
        return [each for each in in_order if each in self._import_folders]

    def path_from(self, base: Path) -> list[str]:
        """Returns the folders to import from, or nothing if the one that a task starts in is enough."""
        folders = [each.relative_to(base).as_posix() for each in self.import_folders if each.is_relative_to(base)]
        return [] if folders == ["."] else folders

    def _add(self, files: Iterable[Path]) -> None:
        new = sorted(set(files) - self.files)
        self.files.update(new)
        self._unread += (file for file in new if file.suffix == ".py")

    def _take(self, paths: Collection[Path], refused: dict[Path, str]) -> None:
        """Takes files and whole folders, and notes in `refused` those that cannot be shipped."""
        paths = [path for path in paths if path not in self.files and path not in self._walked]
        # A path is as private as the folders that lead to it, apart from those around the file itself.
        ways = {path: [path, *(p for p in path.parents if not self._layout.file.is_relative_to(p))] for path in paths}
        reasons = self._sieve.refusals({step for way in ways.values() for step in way})
        for path, way in ways.items():
            if reason := next((reasons[step] for step in way if step in reasons), None):
                refused[path] = reason
            elif path.is_dir():
                self._walked.add(path)
                files, others = self._sieve.walk(path)
                self._add(files)
                # In a folder of data, what Git ignores would be missed in silence. In a package it is litter.
                told = (PRIVATE, OUTSIDE, *[IGNORED] * (refused is self.left_out))
                self.left_out |= {other: why for other, why in others.items() if why in told}
            else:
                self._add([path])

    def _follow_the_import(self) -> None:
        loaded = self._loaded
        for name in sorted(loaded.modules):
            self._import(name)
        used = {path for path in (*loaded.read, *loaded.modules.values()) if path.is_file()} - loaded.written
        self._take(used, self.missing)
        for folder in filter(Path.is_dir, loaded.listed):
            # A folder around the file may be the whole project.
            is_around = self._layout.file.is_relative_to(folder)
            self._take([path for path in folder.iterdir() if path.is_file()] if is_around else [folder], {})

    def _spec(self, top: str) -> ModuleSpec | None:
        # A project that is installed for editing may have a finder of its own.
        others = (finder.find_spec(top, None) for finder in sys.meta_path if "editable" in repr(finder).lower())
        return PathFinder.find_spec(top, list(map(str, self._loaded.path))) or next(filter(None, others), None)

    def _places(self, top: str) -> list[Path]:
        """Returns the file or the folders of a top-level module, unless it is installed or is not found."""
        if top not in self._tops:
            spec = None if top == "dagwright" or top in sys.builtin_module_names else self._spec(top)
            found = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
            places = [Path(each) for each in found if each and not is_installed(Path(each))]
            # Any folder can be imported, even one of settings that is only named like a library.
            self._tops[top] = [each for each in places if each.is_file() or any(each.rglob("*.py"))]
        return self._tops[top]

    def _import(self, module: str) -> None:
        top = module.partition(".")[0]
        is_new = top not in self._tops
        for place in self._places(top) if top else ():
            earlier = self._loaded.earlier.get(top)
            if place == self._layout.file and self._layout.module.startswith("./"):
                continue
            if top in sys.stdlib_module_names or (earlier and is_installed(Path(earlier.__file__ or "/"))):
                if place.is_file() or (place / "__init__.py").is_file():
                    self.missing[place] = f"hides the module {top} of Python or of a library; rename it"
                continue
            self._import_folders |= {place.parent} if self._layout.holds(place) else set()
            self._take([*files_of(module, place.parent), *[place] * is_new], self.missing)

    def _follow(self, module: Path) -> None:
        folder = module.parent
        start = max(
            filter(module.is_relative_to, self._import_folders), key=lambda each: len(each.parts), default=folder
        )
        imports, mentions = _read(module.read_bytes(), ".".join(folder.relative_to(start).parts))
        for name in imports:
            self._import(name)
        for anchor in {folder, self._layout.folders[0], self._layout.roots[0]}:
            if named := [path for path in mentions.paths(anchor) if self._layout.holds(path)]:
                self._take(named, self.left_out)
                self._anchors |= (
                    {anchor} if any(path in self.files or path in self._walked for path in named) else set()
                )
        if mentions.knows_its_place:
            for anchor in (each for each in folder.parents if self._layout.holds(each)):
                self._take([path for path in mentions.paths(anchor) if self._layout.holds(path)], self.left_out)
            self._take_data_in(folder)
            self._take_data_below(folder, mentions.deep_patterns)
        if mentions.imports_by_name:
            for text in sorted(mentions.texts):
                self._import(top if (top := text.partition(".")[0].partition(":")[0]).isidentifier() else "")
            self._take([*folder.glob("*.py"), *(each.parent for each in folder.glob("*/__init__.py"))], {})

    def _take_data_in(self, folder: Path) -> None:
        if any(folder.is_relative_to(each) for each in self._walked):
            return
        beside = [path for path in folder.iterdir() if path.is_file() and path.suffix != ".py"]
        refused = self._sieve.refusals(beside)
        self._take_unnamed(file for file in beside if file not in refused)

    def _take_data_below(self, folder: Path, patterns: Collection[str]) -> None:
        def is_sought(path: Path) -> bool:
            return path.suffix != ".py" and any(fnmatch(path.name, each.rpartition("/")[2]) for each in patterns)

        if patterns:
            files, refused = self._sieve.walk(folder)
            self._take_unnamed(file for file in files if is_sought(file) and file not in self.files)
            told = (PRIVATE, OUTSIDE, IGNORED)
            self.left_out |= {path: why for path, why in refused.items() if why in told and is_sought(path)}

    def _take_unnamed(self, files: Iterable[Path]) -> None:
        for file in files:
            if file.stat().st_size > _LARGEST_UNNAMED:
                self.left_out[file] = f"is over {_LARGEST_UNNAMED // limits.KIB} KiB, and no code names it"
            elif b"dagwright.dev/" in file.read_bytes():
                continue
            elif may_hold_a_password(file):
                self.left_out[file] = "may hold a password, and no code names it"
            else:
                self._add([file])

    def libraries(self) -> set[str]:
        """Returns the installed packages that the top of the file, or of a module that it imports, plainly imports."""
        trees = map(parsed, self.files & {self._layout.file, *self._loaded.modules.values()})
        imports = (node for tree in trees for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom))
        plain = (name for node in imports if not getattr(node, "level", 0) for name in imports_in(node))
        tops = {name.partition(".")[0] for name in plain} - {*sys.stdlib_module_names, "dagwright"}
        return {top for top in tops if not self._places(top)}

    def warnings(self) -> dict[Path, str]:
        return {path: why for path, why in self.left_out.items() if path not in self.files and why != BUILT}
