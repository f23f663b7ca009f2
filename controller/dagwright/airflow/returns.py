"""Proves that a function returns only what JSON carries unchanged.

Airflow also carries tuples, dates, sets and keys that are numbers, which a native task would change or refuse.
"""

import ast
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from dagwright.airflow.dag_file import Function

_GIVE_TEXT = "str repr json.dumps .format .join .strftime .isoformat .hexdigest .decode .upper .lower .strip"
_GIVE_BOOLEANS = "bool isinstance any all .startswith .endswith .exists .is_file .is_dir .isfile .isdir .isdigit"
_GIVE_PLAIN = (
    f"{_GIVE_TEXT} {_GIVE_BOOLEANS} int float len json.loads json.load math.floor math.ceil math.sqrt time.time "
    "random.random random.randint random.uniform .total_seconds .timestamp .weekday .read_text"
)
# These give plain data if they are given it.
_KEEP_PLAIN = "abs round sum min max sorted list random.choice .get .copy .pop .split .splitlines .replace .title"
_CHANGE_IN_PLACE = ("append", "extend", "insert", "update", "setdefault")


def _callee(call: ast.Call) -> set[str]:
    return {ast.unparse(call.func), *([f".{call.func.attr}"] if isinstance(call.func, ast.Attribute) else [])}


def _calls(node: ast.AST | None, names: str) -> bool:
    return isinstance(node, ast.Call) and not _callee(node).isdisjoint(names.split())


def _is_text(node: ast.AST | None) -> bool:
    is_constant = isinstance(node, ast.Constant) and isinstance(node.value, str)
    return is_constant or isinstance(node, ast.JoinedStr) or _calls(node, _GIVE_TEXT)


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        yield child
        yield from () if isinstance(child, Function | ast.ClassDef) else _own_nodes(child)


def results_of(function: Function) -> list[ast.expr]:
    """Returns the expressions that the function may return, apart from a bare `return`."""
    if isinstance(function, ast.Lambda):
        return [function.body]
    return [node.value for node in _own_nodes(function) if isinstance(node, ast.Return) and node.value]


def is_boolean(node: ast.expr) -> bool:
    match node:
        case ast.Constant(bool() | None) | ast.UnaryOp(ast.Not()) | ast.Compare():
            return True
        case ast.BoolOp(_, parts):
            return all(map(is_boolean, parts))
    return _calls(node, _GIVE_BOOLEANS)


class _Prover:
    """Takes a function's arguments to be plain, as they are for a task. A name is plain if all that it is given is."""

    def __init__(self, function: Function, needed: Mapping[str, ast.stmt], within: frozenset[str]) -> None:
        self._function, self._needed, self._within = function, needed, within
        self._nodes, self._assumed = list(ast.walk(function)), set[str]()
        self._parents = {child: node for node in self._nodes for child in ast.iter_child_nodes(node)}
        self._bindings: dict[str, list[ast.AST]] = defaultdict(list)
        for node in self._nodes[1:]:
            if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
                self._bindings[node.id].append(self._parents[node])
            elif isinstance(name := getattr(node, "arg", None) or getattr(node, "name", None), str):
                self._bindings[name] += () if isinstance(node, ast.keyword) else [node]

    def _binds_plain(self, node: ast.AST) -> bool:
        arguments = self._function.args
        match node:
            case ast.arg():
                return node in (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs)
            case ast.Assign(value=value) | ast.AnnAssign(value=value) | ast.AugAssign(value=value):
                return value is None or self.is_plain(value)
            case ast.For(iter=items) | ast.comprehension(iter=items):
                return self._has_plain_items(items)
        return False

    def _has_plain_items(self, node: ast.expr) -> bool:
        if isinstance(node, ast.GeneratorExp):
            return self.is_plain(node.elt)
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and _calls(node, ".keys .values"):
            return self.is_plain(node.func.value)
        return _calls(node, "range") or self.is_plain(node)

    def _is_plain_name(self, name: str) -> bool:
        if name in self._assumed:
            return True
        self._assumed.add(name)
        if self._bindings[name]:
            return all(map(self._binds_plain, self._bindings[name]))
        statement = self._needed.get(name)
        return isinstance(statement, ast.Assign | ast.AnnAssign) and self._binds_plain(statement)

    def _is_plain_call(self, call: ast.Call) -> bool:
        name = ast.unparse(call.func)
        if self._bindings[name]:
            return False
        if isinstance(helper := self._needed.get(name), ast.FunctionDef):
            given = [*call.args, *(each.value for each in call.keywords)]
            is_plain = name in self._within or _Prover(helper, self._needed, self._within | {name}).returns_plain()
            return is_plain and all(map(self.is_plain, given))
        if _calls(call, _GIVE_PLAIN):
            return True
        is_a_method = isinstance(call.func, ast.Attribute) and name not in _KEEP_PLAIN.split()
        owner = [call.func.value] if isinstance(call.func, ast.Attribute) and is_a_method else []
        given = [*owner, *(each.value for each in call.keywords if each.arg != "key")]
        has_items = self.is_plain if is_a_method else self._has_plain_items
        return _calls(call, _KEEP_PLAIN) and all(map(has_items, call.args)) and all(map(self.is_plain, given))

    def is_plain(self, node: ast.expr) -> bool:
        parts: Sequence[ast.expr]
        match node:
            case ast.Constant(value):
                return value is None or type(value) in (str, int, float, bool)
            case ast.Name(name):
                return self._is_plain_name(name)
            case ast.Call():
                return self._is_plain_call(node)
            case ast.Dict(keys, values):
                pairs = zip(keys, values, strict=True)
                return all((key is None or _is_text(key)) and self.is_plain(value) for key, value in pairs)
            case ast.DictComp(key, value):
                return _is_text(key) and self.is_plain(value)
            case ast.BinOp(left, ast.Mod()) if _is_text(left):
                return True
            case ast.List(parts) | ast.BoolOp(_, parts):
                pass
            case ast.ListComp(part) | ast.Subscript(part) | ast.UnaryOp(_, part) | ast.Starred(part):
                parts = [part]
            case ast.BinOp(left, _, right) | ast.IfExp(_, left, right):
                parts = [left, right]
            case _:
                return isinstance(node, ast.JoinedStr | ast.Compare)
        return all(map(self.is_plain, parts))

    def _keeps_plain(self, node: ast.AST) -> bool:
        """Returns whether a change in place, which may reach any list or map under another name, leaves it plain."""
        if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
            return _is_text(node.slice) and self._binds_plain(self._parents[node])
        if isinstance(node, ast.Call) and (name := getattr(node.func, "attr", "")) in _CHANGE_IN_PLACE:
            given = [*node.args, *(each.value for each in node.keywords)]
            return all(map(self.is_plain, given)) and (name != "setdefault" or any(map(_is_text, node.args[:1])))
        return True

    def returns_plain(self) -> bool:
        if any(isinstance(node, ast.Yield | ast.YieldFrom) for node in self._nodes):
            return False
        defaults = [*self._function.args.defaults, *filter(None, self._function.args.kw_defaults)]
        if not all(map(self.is_plain, results_of(self._function))):
            return False
        if not self._assumed:
            return True
        helpers = (each for each in self._needed.values() if isinstance(each, ast.FunctionDef))
        provers = [self, *(_Prover(each, self._needed, self._within) for each in helpers)]
        return all(map(self.is_plain, defaults)) and all(p._keeps_plain(node) for p in provers for node in p._nodes)


def returns_plain_data(function: Function, needed: Sequence[ast.stmt]) -> bool:
    """`needed` has the constants and the other functions of the file that the function uses."""
    named: dict[str, ast.stmt] = {}
    for each in needed:
        match each:
            case ast.FunctionDef(name) | ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
                named[name] = each
    return _Prover(function, named, frozenset()).returns_plain()
