"""Extracts a function with only what it needs of its file, so that it runs without the library that declared it."""

import ast
import builtins
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


class Entangled(Exception):
    """Says why a function cannot be taken out of its file."""


def _bound(nodes: Iterable[ast.AST]) -> Iterator[str]:
    """Yields the names that the nodes bind in their own scope."""
    for node in nodes:
        match node:
            case ast.Name(ctx=ast.Store()):
                yield node.id
            case ast.alias():
                yield node.asname or node.name.partition(".")[0]
            case ast.arg():
                yield node.arg
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef() | ast.ExceptHandler() | ast.MatchAs():
                yield node.name or ""
        if not isinstance(node, _SCOPES + _COMPREHENSIONS):
            yield from _bound(ast.iter_child_nodes(node))


def _locals(scope: ast.AST) -> set[str]:
    declared_global = {name for node in ast.walk(scope) if isinstance(node, ast.Global) for name in node.names}
    return set(_bound(ast.iter_child_nodes(scope))) - declared_global


def _free(node: ast.AST) -> set[str]:
    """Returns the names that the node reads from outside itself."""
    if isinstance(node, ast.Name):
        return set() if isinstance(node.ctx, ast.Store) else {node.id}
    names = {name for child in ast.iter_child_nodes(node) for name in _free(child)}
    if isinstance(node, Function):
        # Defaults are read outside the function, as in `lambda n=n: n`.
        return names - _locals(node) | _free(node.args)
    return names - _locals(node) if isinstance(node, _COMPREHENSIONS) else names


def _root(node: ast.AST) -> str | None:
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else None


def _touched(statement: ast.AST) -> Iterator[str | None]:
    """Yields the names whose values the statement may change without binding them, as `settings["a"] = 1` does."""
    if isinstance(statement, ast.Expr):
        yield _root(statement.value)
    elif isinstance(statement, ast.Attribute | ast.Subscript) and isinstance(statement.ctx, ast.Store):
        yield _root(statement)
    elif not isinstance(statement, _SCOPES):
        for child in ast.iter_child_nodes(statement):
            yield from _touched(child)


def imports_in(tree: ast.AST, package: str = "") -> Iterator[str]:
    """Yields each module that the code may import. A name that is taken from a module may be a module too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            above = package.split(".")[: len(package.split(".")) + 1 - node.level] if node.level else []
            module = ".".join(filter(None, (*above, node.module)))
            yield from (".".join(filter(None, (module, alias.name))) for alias in node.names)


def local_modules(imported: Iterable[str], folders: Sequence[Path]) -> tuple[dict[Path, Path], set[str]]:
    """Returns the local files that the imports reach, each with its folder, and the other packages that they need."""
    files: dict[Path, Path] = {}
    packages: set[str] = set()
    for name in (waiting := list(imported)):
        parts = name.split(".")
        if parts[0] in sys.stdlib_module_names:
            continue
        stems = [(folder, folder.joinpath(*parts[: n + 1])) for folder in folders for n in range(len(parts))]
        found = [
            (d, file) for d, stem in stems for file in (stem / "__init__.py", Path(f"{stem}.py")) if file.is_file()
        ]
        packages |= set() if found else {parts[0]}
        for folder, file in found:
            if file not in files:
                files[file] = folder
                waiting += imports_in(parsed(file), ".".join(file.relative_to(folder).parts[:-1]))
    return files, packages


def source_of(file: Path) -> str:
    return file.read_text(encoding="utf-8-sig", errors="replace")


def parsed(file: Path) -> ast.Module:
    """Returns the file's syntax tree, which is empty if this Python cannot parse the file."""
    try:
        return ast.parse(source_of(file))
    except (SyntaxError, ValueError):
        return ast.Module([], [])


@dataclass
class Slice:
    """Builds one module from all the functions that are taken from a file."""

    file: Path
    # This library's decorators are removed, and nothing else of it may be used.
    library: str
    _taken: set[ast.AST] = field(default_factory=set)
    _names: dict[ast.AST, str] = field(default_factory=dict)

    @property
    def module(self) -> str:
        return re.sub(r"^(?=\d)|\W", "_", self.file.stem) + "_tasks"

    @property
    def is_empty(self) -> bool:
        return not self._taken

    @cached_property
    def _tree(self) -> ast.Module:
        return parsed(self.file)

    @cached_property
    def _statements(self) -> list[ast.stmt]:
        def flat(body: list[ast.stmt]) -> Iterator[ast.stmt]:
            for statement in body:
                declares = isinstance(statement, ast.With) and _root(statement.items[0].context_expr) != "open"
                yield from flat(statement.body) if isinstance(statement, ast.With) and declares else [statement]

        return list(flat(self._tree.body))

    @cached_property
    def _definitions(self) -> dict[str | None, list[ast.stmt]]:
        definitions: dict[str | None, list[ast.stmt]] = {}
        for statement in self._statements:
            for name in {*_bound([statement]), *_touched(statement)}:
                definitions.setdefault(name, []).append(statement)
        return definitions

    @cached_property
    def _of_library(self) -> set[str]:
        imports = (node for node in self._statements if isinstance(node, ast.Import | ast.ImportFrom))
        names = {name for node in imports if self._imports_library(node) for name in _bound([node])}
        starred = getattr(sys.modules.get(self.library), "__all__", ()) if "*" in names else ()
        return names | {name for name in starred if name not in self._definitions}

    def _imports_library(self, node: ast.AST) -> bool:
        return any(name.partition(".")[0] == self.library for name in imports_in(node))

    def _bare(self, node: ast.AST) -> ast.AST:
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            return node
        kept = [each for each in node.decorator_list if _root(each) not in self._of_library]
        return type(node)(**{**{name: getattr(node, name) for name in node._fields}, "decorator_list": kept})

    def _find(self, line: int, name: str) -> tuple[Function, set[str]]:
        """Returns the function on this line, and the names that the functions around it bind."""

        def search(node: ast.AST, around: set[str]) -> Iterator[tuple[Function, set[str]]]:
            for child in ast.iter_child_nodes(node):
                first = min(getattr(each, "lineno", line) for each in (child, *getattr(child, "decorator_list", ())))
                if not first <= line <= getattr(child, "end_lineno", line):
                    continue
                is_it = (first, getattr(child, "name", "<lambda>")) == (line, name)
                if is_it and isinstance(child, Function) and not isinstance(node, ast.ClassDef):
                    yield child, around
                yield from search(child, around | _locals(child) if isinstance(child, _SCOPES) else around)

        if len(found := list(search(self._tree, set()))) != 1:
            raise Entangled(f"{name} is not a plain function with a line of its own")
        return found[0]

    def _needs(self, function: Function, around: set[str]) -> list[ast.AST]:
        title = getattr(function, "name", "the lambda")
        if outer := sorted(_free(self._bare(function)) & around - {title}):
            raise Entangled(f"{title} uses {outer[0]} from the function around it; pass it as an argument")
        needed: list[ast.stmt | Function] = [function]
        for node in needed:
            if self._imports_library(bare := self._bare(node)) or (used := _free(bare)) & self._of_library:
                raise Entangled(f"{title} needs line {node.lineno}, which uses {self.library}; a task's pod has none")
            for name in sorted(used - {title}):
                if not self._definitions.get(name) and not hasattr(builtins, name) and name != "__file__":
                    raise Entangled(f"{title} uses {name}, which the file does not plainly define")
                for definition in self._definitions.get(name, ()):
                    if (
                        isinstance(definition, ast.For | ast.While)
                        and definition is not node
                        and name in _bound([definition])
                    ):
                        raise Entangled(
                            f"{title} uses {name}, which the loop on line {definition.lineno} sets; "
                            "pass it as an argument"
                        )
                    # A call of a task function is part of the graph, and changes nothing.
                    is_call = isinstance(definition, ast.Expr | ast.For) and any(
                        isinstance(m, Function) for m in self._definitions[name]
                    )
                    needed += [] if definition in needed or is_call else [definition]
        return list(needed)

    def examine(self, line: int, name: str) -> tuple[Function, list[ast.AST]]:
        """Returns the function and every statement that it needs, itself first. Raises Entangled."""
        function, around = self._find(line, name)
        return function, self._needs(function, around)

    def take(self, line: int, name: str) -> str:
        """Adds the function to the module, and returns its name there. Raises Entangled."""
        function, needed = self.examine(line, name)
        self._taken.update(needed)
        if function not in self._names:
            rivals = (
                *self._definitions.get(name, ()),
                *(other for other, taken in self._names.items() if taken == name),
            )
            clashes = any(isinstance(each, _SCOPES) and each is not function for each in rivals)
            plain = name.strip("<>")
            self._names[function] = f"{plain}_{line}" if clashes or isinstance(function, ast.Lambda) else plain
        return self._names[function]

    def _text_of(self, node: ast.AST, source: str) -> str:
        bare = self._bare(node)
        decorators = "".join(f"@{ast.unparse(each)}\n" for each in getattr(bare, "decorator_list", ()))
        first, *rest = (ast.get_source_segment(source, node) or "").split("\n")
        indent = getattr(node, "col_offset", 0)
        text = "\n".join([first, *(re.sub(rf"^[ \t]{{,{indent}}}", "", line) for line in rest)])
        if isinstance(node, ast.Lambda):
            return f"{self._names[node]} = {ast.unparse(node)}"
        # Removing the indentation would change a string of several lines.
        if indent and _without_docs(ast.parse(f"{decorators}{text}").body[0]) != _without_docs(bare):
            decorators, text = "", ast.unparse(bare)
        return decorators + (
            re.sub(r"def \w+", f"def {self._names[node]}", text, count=1) if node in self._names else text
        )

    def text(self) -> str:
        source = source_of(self.file)
        future = [each for each in self._statements if isinstance(each, ast.ImportFrom) and each.module == "__future__"]
        nodes = sorted({*future, *self._taken}, key=lambda node: (node.lineno, node.col_offset))  # type: ignore[attr-defined]
        parts = [
            f"\n\n{self._text_of(n, source)}\n\n" if isinstance(n, _SCOPES) else self._text_of(n, source) for n in nodes
        ]
        text = ""
        for part in parts:
            text = text.rstrip("\n") + "\n" + part if part.startswith("\n") else f"{text}\n{part}"
        return _without_trailing_spaces(text.strip("\n") + "\n")


def _without_trailing_spaces(source: str) -> str:
    """Strips trailing spaces, unless one is inside a string.

    With them, YAML would write the whole file as one escaped line.
    """
    tidy = re.sub(r"(?m)[ \t]+$", "", source)
    return tidy if tidy == source or ast.dump(ast.parse(tidy)) == ast.dump(ast.parse(source)) else source


def _without_docs(node: ast.AST) -> str:
    return ast.dump(node).replace(
        repr(ast.get_docstring(node, clean=False)) if isinstance(node, ast.FunctionDef) else "\0", ""
    )
