"""Names the functions of a Python file so that a pod finds them again."""

import inspect
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from dagwright.api.fields import Json
from dagwright.authoring.project.gathering import Gathered
from dagwright.authoring.project.loading import Loaded
from dagwright.runner.functions import Declared, Use, by_mark, name_of


class Code:
    """Holds a file that has been imported, and the uses of task functions that this made."""

    def __init__(self, loaded: Loaded, uses: Sequence[Use]) -> None:
        self.layout, self._loaded, self._uses = loaded.layout, loaded, uses
        self._marks: dict[bool, dict[str, object]] = {}
        self._gathered: dict[tuple[frozenset[str], bool], Gathered] = {}

    def gathered(self, modules: frozenset[str], *, with_the_file: bool) -> Gathered:
        """Returns what is needed for the file and the modules. The pipelines of a file often need the same."""
        if (key := (modules, with_the_file)) not in self._gathered:
            self._gathered[key] = Gathered(self._loaded, sorted(modules), with_the_file=with_the_file)
        return self._gathered[key]

    @property
    def sources(self) -> set[Path]:
        """Returns the files that the import has run or read, any of which may have shaped the graph."""
        loaded = self._loaded
        return {
            path for path in (self.layout.file, *loaded.modules.values(), *loaded.read) if path.is_file()
        } - loaded.written

    @cached_property
    def _by_name(self) -> dict[str, set[int]]:
        functions = defaultdict(set)
        for use in self._uses:
            functions[name_of(use.function)].add(id(use.function))
        return functions

    def _name(self, use: Use) -> str:
        name = name_of(use.function)
        found = self._loaded.globals.get(name)
        if (found.function if isinstance(found, Declared) else found) is use.function and len(self._by_name[name]) == 1:
            return name
        for by_values in (False, True):
            if by_values not in self._marks:
                self._marks[by_values] = dict(by_mark(self._uses, by_values=by_values))
            if self._marks[by_values][mark := use.mark(by_values=by_values)] is not None:
                return f"{name if name.isidentifier() else 'function'}@{mark}"
        raise ValueError(
            f"a pod could not tell this function from another named {name}; give each task a name, "
            "with @task(name=...) or .options(name=...)"
        )

    def call(self, given: Json) -> Json:
        """Returns the `python` field of a task whose callable is a function. Raises TypeError or ValueError."""
        function = given["callable"].function
        try:
            signature = inspect.signature(function, follow_wrapped=False)
            signature.bind(*given.get("args", ()), **given.get("kwargs", {}))
        except TypeError as error:
            raise TypeError(f"{name_of(function)}: {error}") from None
        except ValueError:
            pass  # Some built-in functions have no signature.
        return given | {"callable": f"{self.layout.module}:{self._name(given['callable'])}"}
