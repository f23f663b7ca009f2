"""Reads Python files without running them."""

import ast
import warnings
from collections.abc import Iterator
from pathlib import Path


def parsed(file: Path) -> ast.Module:
    """Returns the file's syntax tree, which is empty if this Python cannot parse the file."""
    return tree_of(file.read_bytes())


def tree_of(source: bytes) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError):
        return ast.Module([], [])


def imports_in(tree: ast.AST, package: str = "") -> Iterator[str]:
    """Yields each module that the code may import. A name that is taken from a module may be a module too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            above = package.split(".")[: len(package.split(".")) - node.level + 1] if node.level else []
            module = ".".join(filter(None, (*above, node.module)))
            yield from (".".join(filter(None, (module, alias.name))) for alias in node.names)


def names_taken(tree: ast.AST, module: str) -> Iterator[str]:
    """Yields each name that the code takes from the module, by an import or as an attribute."""
    imports = (alias for node in ast.walk(tree) if isinstance(node, ast.Import) for alias in node.names)
    aliases = {alias.asname or alias.name for alias in imports if alias.name == module}
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module == module:
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id in aliases:
            yield node.attr


def files_of(module: str, folder: Path) -> list[Path]:
    """Returns the files in the folder that importing the module runs: those of its packages, and its own."""
    parts = module.split(".")
    stems = (folder.joinpath(*parts[: depth + 1]) for depth in range(len(parts)))
    return [file for stem in stems for file in (stem / "__init__.py", Path(f"{stem}.py")) if file.is_file()]
