"""Evaluates Jinja expressions by walking Jinja's syntax tree.

Jinja's own sandbox bounds neither time nor memory, and compiling to Python costs more than most expressions do.
"""

import operator
import re
import threading
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import jinja2
from cachetools import LRUCache, cached
from jinja2 import nodes
from jinja2.parser import Parser

from dagwright.api import limits
from dagwright.api.problems import suggestion
from dagwright.engine import effort
from dagwright.engine.task.parts import LaterText, Part
from dagwright.engine.templating import stored, vocabulary
from dagwright.engine.templating.budget import Budget, MissingKey, TemplateError, as_text

Truth = Callable[[Any], bool]

_budget: ContextVar[Budget] = ContextVar("budget")

_OPERATORS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "lteq": operator.le,
    "gt": operator.gt,
    "gteq": operator.ge,
    "in": lambda item, within: item in within,
    "notin": lambda item, within: item not in within,
}
BRACES_AS_TEXT = "If the braces are meant as text, set templating: false on the task"
NESTED_TOO_DEEPLY = (
    f"an expression can have brackets {limits.EXPRESSION_BRACKETS} deep, "
    f"and {limits.EXPRESSION_DEPTH} operations on each other's results"
)
_TOKEN = re.compile(r"\w+|\S")
_KEPT_BYTES = 16 * limits.MIB
_TAKE_UNDEFINED = ("default", "d", "defined", "undefined")
_TO_TEXT = ("string", "tojson")


def _call(name: str, function: vocabulary.Function, args: list[Any], kwargs: dict[str, Any]) -> Any:
    budget = _budget.get()
    if name in _TAKE_UNDEFINED:
        stored.refuse_if_unknown(args[0])
    else:
        met = budget.parts_met
        args, kwargs = budget.settle(args, depth=-1), budget.settle(kwargs, depth=-1)
        if budget.parts_met > met:
            if name in _TO_TEXT and len(args) == 1 and not kwargs:
                return stored.text_from(args, budget, as_json=name == "tojson")
            args, kwargs = stored.arguments_for(name, args, budget), stored.without_parts(kwargs, budget)
        budget.spend(vocabulary.worst_case(name, [*args, *kwargs.values()]))
    result = function(*args, **kwargs)
    return result if isinstance(result, jinja2.Undefined) else budget.settle(result)


class _NoSuchKey(jinja2.StrictUndefined):
    """Looks for a close key only if the message is needed, which after `default` it is not."""

    @property
    def _undefined_message(self) -> str:
        keys, key = self._undefined_obj, self._undefined_name
        known = [name for name in keys if isinstance(name, str)] if len(keys) < 100 else []
        return f"there is no key {key!r:.80}{suggestion(str(key), known)}"


def _plain(value: Any) -> Any:
    """Returns the path of a file in the store, refuses any other part, and leaves all else as it is."""
    return stored.without_parts(value, _budget.get()) if isinstance(value, Part | LaterText) else value


def _member(value: Any, key: Any) -> Any:
    if isinstance(value, jinja2.Undefined):
        return value
    if isinstance(value, Part):
        return value.narrowed(key)
    value, key = _plain(value), _plain(key)
    if isinstance(value, Mapping):
        if key in value:
            return value[key]
        return _NoSuchKey(obj=value, name=key)
    if isinstance(value, list | str) and isinstance(key, int):
        return value[key] if -len(value) <= key < len(value) else jinja2.StrictUndefined(f"there is no item {key}")
    if any(isinstance(value, kind) and key in names for kind, names in vocabulary.ATTRIBUTES.items()):
        return getattr(value, key)
    if value is None:
        return jinja2.StrictUndefined(f"null has no {key!r:.80}; the output of a skipped or failed task is null")
    if isinstance(value, str):
        remedy = "; if it is JSON, give its task outputFormat: JSON" if re.match(r'\s*(\[|{\s*")', value) else ""
        return jinja2.StrictUndefined(f"text has no {key!r:.80}{remedy}")
    return jinja2.StrictUndefined(f"a {type(value).__name__} has no {key!r:.80}")


class _Environment(jinja2.Environment):
    """Checks and charges for what filters such as `map` and `select` do, as they call back through here."""

    def getitem(self, obj: Any, argument: Any) -> Any:
        _budget.get().spend(0)
        return _member(obj, argument)

    def call_filter(self, name: str, value: Any, args: Any = None, kwargs: Any = None, *_: Any, **__: Any) -> Any:
        return self._invoke(super().call_filter, name, [value, *(args or ())], kwargs or {})

    def call_test(self, name: str, value: Any, args: Any = None, kwargs: Any = None, *_: Any, **__: Any) -> Any:
        if name == "string":
            # A filter has the same name, and takes more.
            value = stored.without_parts(value, _budget.get())
        return self._invoke(super().call_test, name, [value, *(args or ())], kwargs or {})

    def _invoke(self, jinja_call: vocabulary.Function, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        return _call(name, lambda value, *rest, **named: jinja_call(name, value, rest, named, _CONTEXT), args, kwargs)


_JINJA = _Environment(undefined=jinja2.StrictUndefined)
_JINJA.filters, _JINJA.tests = vocabulary.FILTERS, vocabulary.TESTS
_CONTEXT = jinja2.runtime.new_context(_JINJA, None, {})


def _arithmetic(symbol: str, left: Any, right: Any) -> Any:
    if symbol == "%" and isinstance(left, str):
        return _call("format", vocabulary.printf, [left, *(right if isinstance(right, list) else [right])], {})
    if symbol == "*" and (isinstance(left, str | list) or isinstance(right, str | list)):
        raise TemplateError("* multiplies only numbers; convert text with | int or | float")
    if symbol not in ("in", "notin") and {type(left), type(right)} in ({str, int}, {str, float}):
        raise TemplateError("one side is text and the other a number; convert the text with | int or | float")
    return _call(symbol, _OPERATORS[symbol], [left, right], {})


def _method(subject: Any, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
    subject = _plain(_budget.get().settle(subject))
    known = [method for kind, methods in vocabulary.METHODS.items() if isinstance(subject, kind) for method in methods]
    if name not in known:
        raise TemplateError(f"a {type(subject).__name__} has no method {name!r}{suggestion(name, known)}")

    def invoke(owner: Any, *rest: Any, **named: Any) -> Any:
        result = getattr(owner, name)(*rest, **named)
        return list(result) if isinstance(owner, dict) and name != "get" else result

    return _call(name, invoke, [subject, *args], kwargs)


def _evaluate(node: nodes.Node | None, scope: Mapping[str, Any], truth: Truth) -> Any:
    def value_of(child: nodes.Node | None) -> Any:
        return _evaluate(child, scope, truth)

    def arguments(call: nodes.Call | nodes.Filter | nodes.Test) -> tuple[list[Any], dict[str, Any]]:
        return [value_of(arg) for arg in call.args], {str(named.key): value_of(named.value) for named in call.kwargs}

    match node:
        case None:
            return None
        case nodes.Const():
            return node.value
        case nodes.Name():
            return scope[node.name]
        case nodes.Getattr():
            return _member(value_of(node.node), node.attr)
        case nodes.Getitem(arg=nodes.Slice() as span):
            bounds = [_plain(value_of(bound)) for bound in (span.start, span.stop, span.step)]
            return _call("slice", lambda whole: whole[slice(*bounds)], [value_of(node.node)], {})
        case nodes.Getitem():
            return _member(value_of(node.node), value_of(node.arg))
        case nodes.List() | nodes.Tuple():
            return [value_of(item) for item in node.items]
        case nodes.Dict():
            return {_plain(value_of(pair.key)): value_of(pair.value) for pair in node.items}
        case nodes.Concat():
            budget, met = _budget.get(), _budget.get().parts_met
            pieces = [budget.settle(value_of(piece)) for piece in node.nodes]
            return stored.text_from(pieces, budget) if budget.parts_met > met else "".join(map(as_text, pieces))
        case nodes.CondExpr():
            return value_of(node.expr1) if truth(value_of(node.test)) else value_of(node.expr2 or nodes.Const(""))
        case nodes.And():
            return value_of(node.right) if truth(left := value_of(node.left)) else left
        case nodes.Or():
            return left if truth(left := value_of(node.left)) else value_of(node.right)
        case nodes.Not():
            return not truth(value_of(node.node))
        case nodes.UnaryExpr():
            return _arithmetic("*", -1 if node.operator == "-" else 1, value_of(node.node))
        case nodes.BinExpr():
            return _arithmetic(node.operator, value_of(node.left), value_of(node.right))
        case nodes.Compare():
            values = [value_of(node.expr), *(value_of(operand.expr) for operand in node.ops)]
            return all(_arithmetic(operand.op, *values[i : i + 2]) for i, operand in enumerate(node.ops))
        case nodes.Filter():
            return _JINJA.call_filter(node.name, value_of(node.node), *arguments(node))
        case nodes.Test():
            return _JINJA.call_test(node.name, value_of(node.node), *arguments(node))
        case nodes.Call(node=nodes.Getattr(node=nodes.Name(name="macros"), attr=macro)):
            return _call(macro, vocabulary.MACROS[macro], *arguments(node))
        case nodes.Call(node=nodes.Getattr() as method):
            return _method(value_of(method.node), method.attr, *arguments(node))
    raise TemplateError("only macros and methods can be called")


@dataclass(frozen=True)
class Reference:
    """Holds a name that an expression reads, and the keys that it takes from it as far as they are written out."""

    name: str
    key: str | None = None
    further: tuple[str | int, ...] = ()


def _written_out(node: nodes.Node) -> tuple[nodes.Node, list[str | int]]:
    """Reads a chain such as `outputs.group[0]['load']`, and returns what it starts from and its keys."""
    keys: list[str | int] = []
    while True:
        match node:
            case (
                nodes.Getattr(node=inner, attr=key)
                | nodes.Getitem(node=inner, arg=nodes.Const(value=str(key) | int(key)))
            ):
                node = inner
                keys.append(key)
            case _:
                return node, keys[::-1]


def _parts(node: nodes.Node) -> list[nodes.Node]:
    """Returns the parts that are evaluated, and refuses what is visibly wrong without running it."""
    children = list(node.iter_child_nodes())
    match node:
        case nodes.Call(node=nodes.Getattr(node=nodes.Name(name="macros"), attr=macro)):
            if macro not in vocabulary.MACROS:
                raise TemplateError(f"unknown macro {macro!r}{suggestion(macro, vocabulary.MACROS)}")
            children = children[1:]
        case nodes.Call(node=nodes.Getattr(node=owner)):
            children = [owner, *children[1:]]
        case nodes.Filter() if node.name not in vocabulary.FILTERS:
            raise TemplateError(f"unknown filter {node.name!r}{suggestion(node.name, vocabulary.FILTERS)}")
        case nodes.Test() if node.name not in vocabulary.TESTS:
            raise TemplateError(f"unknown test {node.name!r}{suggestion(node.name, vocabulary.TESTS)}")
        case nodes.Pow():
            raise TemplateError("** is not supported")
    if getattr(node, "dyn_args", None) or getattr(node, "dyn_kwargs", None):
        raise TemplateError("*args and **kwargs are not supported")
    return children


def _survey(tree: nodes.Node) -> tuple[tuple[Reference, ...], int]:
    """Returns the names that an expression reads, and how deep it is."""
    found: dict[Reference, None] = {}
    stack, deepest = [(tree, 0)], 0
    while stack:
        chain, depth = stack.pop()
        node, keys = _written_out(chain)
        deepest = max(deepest, depth := depth + len(keys))
        if not isinstance(node, nodes.Name):
            stack += ((part, depth + 1) for part in reversed(_parts(node)))
        elif keys and isinstance(keys[0], str):
            found[Reference(node.name, keys[0], tuple(keys[1:]))] = None
        else:
            found[Reference(node.name)] = None
    return tuple(found), deepest


class _Parser(Parser):
    """Notes how deep brackets are nested, as Jinja takes a dozen of Python's frames for each."""

    depth = deepest = -1

    def parse_expression(self, with_condexpr: bool = True) -> nodes.Expr:
        self.depth += 1
        self.deepest = max(self.deepest, self.depth)
        expression = super().parse_expression(with_condexpr)
        self.depth -= 1
        return expression


@dataclass(frozen=True)
class Expression:
    source: str
    tree: nodes.Expr
    references: tuple[Reference, ...]
    # If so it is refused, unless it is in a definition that was pinned before there was a limit.
    is_too_deep: bool

    @property
    def last_filter(self) -> str | None:
        return self.tree.name if isinstance(self.tree, nodes.Filter) else None

    @property
    def is_a_plain_output(self) -> bool:
        """Tells whether it only names an output or a part of one, as `outputs.group.load` does."""
        start = _written_out(self.tree)[0]
        return isinstance(start, nodes.Name) and start.name == "outputs"

    def evaluate(self, scope: Mapping[str, Any], budget: Budget, truth: Truth = bool) -> Any:
        _budget.set(budget)
        effort.spend(len(self.source) // 4)
        try:
            return budget.settle(_evaluate(self.tree, scope, truth))
        except Exception as error:
            # Users' expressions over users' data can raise anything, and none of it may stop the controller.
            failure = MissingKey if isinstance(error, jinja2.UndefinedError) else TemplateError
            raise failure(f"{{{{ {self.source:.100} }}}}: {error!s:.300}") from None


def parsing_steps(source: str) -> int:
    return 15 + 7 * len(_TOKEN.findall(source[: limits.EXPRESSION_CHARACTERS]))


@cached(LRUCache(_KEPT_BYTES, lambda parsed: 1000 + 200 * len(parsed.source)), key=str, lock=threading.Lock())
def _parsed(source: str) -> Expression:
    try:
        if len(source) > limits.EXPRESSION_CHARACTERS:
            raise TemplateError(f"an expression can have at most {limits.EXPRESSION_CHARACTERS:,} characters")
        effort.spend(parsing_steps(source))
        parser = _Parser(_JINJA, source, state="variable")
        tree = parser.parse_expression()
        if not parser.stream.eos:
            parser.fail(f"unexpected {parser.stream.current.value!r}")
        references, depth = _survey(tree)
        is_too_deep = depth > limits.EXPRESSION_DEPTH or parser.deepest > limits.EXPRESSION_BRACKETS
        return Expression(source, tree, references, is_too_deep)
    except RecursionError:
        raise TemplateError(NESTED_TOO_DEEPLY) from None
    except (jinja2.TemplateSyntaxError, ValueError) as error:
        remedy = "Write and, or and not" if re.search(r"&&|\|\||![^=]", source) else BRACES_AS_TEXT
        cause = getattr(error, "message", error)
        raise TemplateError(f"{{{{ {source:.100} }}}} is not a valid expression: {cause}. {remedy}") from None


def parse_expression(source: str) -> Expression:
    return _parsed(source.strip())
