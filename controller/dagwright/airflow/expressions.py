"""Translates one expression of an Airflow template. It lists what gives the same text in both, and refuses the rest."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from jinja2 import nodes

from dagwright.airflow.source import NotNative
from dagwright.authoring.python.values import key_of
from dagwright.engine.templating.vocabulary import DATE_FORMATS


class Kind(Enum):
    TEXT = auto()
    # This is text such as 2025-01-05.
    DS = auto()
    INTEGER = auto()
    BOOLEAN = auto()
    # This is a date and time in UTC. One in another zone may only be shown, as the two count its days differently.
    MOMENT = auto()
    ZONED = auto()
    DAY = auto()
    SPAN = auto()
    # This is any JSON value.
    DATA = auto()


@dataclass(frozen=True)
class Term:
    """Holds an expression in Dagwright's syntax, with what is known of its value."""

    code: str
    kind: Kind
    # Its text is known to be one word to a shell, with no quote in it.
    is_a_word: bool = False
    # Someone may choose its text when the Pipeline runs.
    is_open: bool = False
    constant: str | int | None = None


_TEXTS, _DATES = (Kind.TEXT, Kind.DS), (Kind.MOMENT, Kind.ZONED)
_UNITS = {"weeks", "days", "hours", "minutes", "seconds"}
_PARTS_OF_A_DAY, _PARTS_OF_A_TIME = {"year", "month", "day"}, {"hour", "minute", "second"}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "lteq": "<=", "gt": ">", "gteq": ">="}
# These codes of strftime do not depend on the machine.
_CODES = "YymdHMSfjIpaAbBuwUWVG"


def _is_a_word(text: str) -> bool:
    return bool(text) and all(each.isascii() and (each.isalnum() or each in "-_./:=+%") for each in text)


def constant(value: object) -> Term:
    if isinstance(value, bool):
        return Term(str(value).lower(), Kind.BOOLEAN, is_a_word=True)
    if isinstance(value, int):
        return Term(f"({value})" if value < 0 else str(value), Kind.INTEGER, is_a_word=True, constant=value)
    if isinstance(value, str):
        return Term(ascii(value), Kind.TEXT, _is_a_word(value), constant=value)
    raise NotNative("a template has a value that is neither text nor a whole number")


def _made(code: str, kind: Kind, *parts: Term, is_a_word: bool = True) -> Term:
    return Term(code, kind, is_a_word and kind not in _DATES, any(each.is_open for each in parts))


def _is_a_layout(term: Term, codes: str = _CODES) -> bool:
    if not isinstance(term.constant, str):
        return False
    return all(each and each[0] in codes for each in term.constant.replace("%%", "").split("%")[1:])


def _call(name: str, args: list[Term], kwargs: dict[str, Term]) -> str:
    return f"{name}({', '.join([*(each.code for each in args), *(f'{k}={v.code}' for k, v in kwargs.items())])})"


def _are_numbers(kwargs: dict[str, Term], names: set[str]) -> bool:
    return kwargs.keys() <= names and all(each.kind is Kind.INTEGER for each in kwargs.values())


def _result_of_a_date(owner: Kind, name: str, args: list[Term], kwargs: dict[str, Term]) -> Kind | None:
    has_time, only = owner in _DATES, args[0].constant if len(args) == 1 and not kwargs else None
    if not args and not kwargs:
        of_any = {"isoformat": Kind.TEXT, "weekday": Kind.INTEGER, "isoweekday": Kind.INTEGER}
        return (of_any | ({"date": Kind.DAY, "to_date_string": Kind.DS} if has_time else {})).get(name)
    if isinstance(only, str):
        if name == "strftime":
            return Kind.TEXT if _is_a_layout(args[0], _CODES + "z" * has_time) else None
        if name == "format" and has_time:
            return Kind.TEXT if all(each in "YMDHms" or not each.isalpha() for each in only) else None
        if name in ("in_timezone", "in_tz") and has_time:
            return Kind.MOMENT if only == "UTC" else Kind.ZONED
        is_a_unit = only in ("year", "month", "week", "day", "hour", "minute")
        return owner if name in ("start_of", "end_of") and is_a_unit and owner is Kind.MOMENT else None
    moves = _UNITS | {"years", "months"}
    names = {"add": moves, "subtract": moves, "replace": _PARTS_OF_A_DAY | _PARTS_OF_A_TIME | {"microsecond"}}
    return owner if owner is Kind.MOMENT and not args and _are_numbers(kwargs, names.get(name, set())) else None


def _method(owner: Term, name: str, args: list[Term], kwargs: dict[str, Term]) -> Term:
    kind = _result_of_a_date(owner.kind, name, args, kwargs) if owner.kind in (*_DATES, Kind.DAY) else None
    texts = [each for each in (owner, *args) if each.kind in _TEXTS]
    if len(texts) == len(args) + 1 and not kwargs and {"upper": 0, "lower": 0, "replace": 2}.get(name) == len(args):
        kind = Kind.TEXT
    if kind is None:
        raise NotNative(f"a template calls {name} in a way that may differ here")
    is_a_word = all(each.is_a_word for each in texts)
    return _made(f"{owner.code}.{_call(name, args, kwargs)}", kind, owner, *args, *kwargs.values(), is_a_word=is_a_word)


def _macro(name: str, args: list[Term], kwargs: dict[str, Term]) -> Term:
    code, kinds = f"macros.{_call(name, args, kwargs)}", [each.kind for each in args]
    if name == "timedelta" and kinds in ([], [Kind.INTEGER]) and _are_numbers(kwargs, _UNITS):
        return _made(code, Kind.SPAN, *args, *kwargs.values())
    if name == "ds_add" and kinds == [Kind.DS, Kind.INTEGER] and not kwargs:
        return _made(code, Kind.DS, *args)
    if name == "ds_format" and len(args) == 3 and kinds[0] in _TEXTS and all(map(_is_a_layout, args[1:])):
        return _made(code, Kind.TEXT, *args, is_a_word=args[2].is_a_word)
    raise NotNative(f"a template uses macros.{name} in a way that may differ here")


def _member(owner: Term, key: Any) -> Term:
    has_time = owner.kind in _DATES
    if (key in _PARTS_OF_A_DAY and (has_time or owner.kind is Kind.DAY)) or (
        has_time and key in (*_PARTS_OF_A_TIME, "int_timestamp")
    ):
        return _made(f"{owner.code}.{key}", Kind.INTEGER, owner)
    # Jinja would find a method of that name.
    if (
        owner.kind is Kind.DATA
        and key is not None
        and not any(hasattr(each, str(key)) for each in (dict, list, str, int))
    ):
        return Term(owner.code + (key_of(key) if isinstance(key, str) else f"[{key}]"), Kind.DATA, is_open=True)
    raise NotNative(f"a template reads {key} of a value, which may differ here")


def _arithmetic(symbol: str, left: Term, right: Term) -> Term:
    kinds, code = (left.kind, right.kind), f"({left.code} {symbol} {right.code})"
    if kinds == (Kind.INTEGER, Kind.INTEGER) and symbol in ("+", "-", "*", "//", "%"):
        return _made(code, Kind.INTEGER, left, right)
    if kinds == (Kind.MOMENT, Kind.SPAN) and symbol in ("+", "-"):
        return _made(code, Kind.MOMENT, left, right)
    if set(kinds) <= set(_TEXTS) and symbol == "+":
        return _made(code, Kind.TEXT, left, right, is_a_word=left.is_a_word and right.is_a_word)
    raise NotNative(f"a template uses {symbol} on values for which it may differ here")


def date_text(moment: Term, form: str) -> Term:
    """Returns a date as `ds`, `ts` or the like."""
    code = form if moment.code == "logical_date" else f"({moment.code} | {form})"
    if form == "ts_nodash_with_tz":
        # Airflow keeps the microseconds in this one, and the dash of a zone west of UTC goes too.
        code = f"{moment.code}.isoformat().replace('-', '').replace(':', '')"
    return _made(code, Kind.DS if form == "ds" else Kind.TEXT, moment)


@dataclass
class Translator:
    """`name` translates a dotted name, or returns None. `pull` translates a call of xcom_pull."""

    name: Callable[[tuple[str, ...]], Term | None]
    pull: Callable[[list[Term], dict[str, Term]], Term]
    # The DAG defines these macros and filters itself.
    own: Mapping[str, object]
    # pendulum 2 puts a T between a date and its time, and pendulum 3 a space, as here.
    shows_dates_alike: bool

    def text(self, node: nodes.Node) -> Term:
        """Returns the expression as the text that Airflow would write."""
        term = self.term(node)
        if term.kind is Kind.SPAN or (term.kind in _DATES and not self.shows_dates_alike):
            raise NotNative("a template shows a date or a duration as it is, which reads differently here")
        if term.constant is not None:
            return constant(str(term.constant))
        return term if term.kind in _TEXTS else Term(f"({term.code} | pystr)", Kind.TEXT, term.is_a_word, term.is_open)

    def _path(self, node: nodes.Node) -> tuple[str, ...]:
        match node:
            case nodes.Name() if node.name in self.own:
                raise NotNative("a template uses the DAG's own macros")
            case nodes.Name():
                return (node.name,)
            case nodes.Getattr(node=inner, attr=key) | nodes.Getitem(node=inner, arg=nodes.Const(value=str(key))):
                return (*path, key) if (path := self._path(inner)) else ()
        return ()

    def _arguments(self, call: nodes.Call | nodes.Filter) -> tuple[list[Term], dict[str, Term]]:
        if call.dyn_args or call.dyn_kwargs:
            raise NotNative("a template passes * or ** to a function")
        return [*map(self.term, call.args)], {str(each.key): self.term(each.value) for each in call.kwargs}

    def _called(self, call: nodes.Call) -> Term:
        match self._path(call.node), call.node:
            case ("ti" | "task_instance", "xcom_pull"), _:
                return self.pull(*self._arguments(call))
            case ("macros", name), _:
                return _macro(name, *self._arguments(call))
            case _, nodes.Getattr(node=owner, attr=name):
                return _method(self.term(owner), name, *self._arguments(call))
        raise NotNative("a template calls a function that is not here")

    def _filtered(self, call: nodes.Filter) -> Term:
        assert call.node
        (args, kwargs), subject = self._arguments(call), self.term(call.node)
        if call.name not in self.own and not args and not kwargs:
            if call.name in DATE_FORMATS and subject.kind in _DATES:
                return date_text(subject, call.name)
            if call.name == "string":
                return self.text(call.node)
        if call.name not in self.own and call.name in ("upper", "lower", "replace"):
            return _method(self.text(call.node), call.name, args, kwargs)
        raise NotNative(f"a template uses the filter {call.name}")

    def _sliced(self, owner: Term, span: nodes.Slice) -> Term:
        bounds = [each and self.term(each) for each in (span.start, span.stop)]
        if owner.kind not in _TEXTS or span.step or any(each and type(each.constant) is not int for each in bounds):
            raise NotNative("a template takes a slice that may differ here")
        # A slice may be empty, and is then no word.
        code = f"{owner.code}[{':'.join(each.code if each else '' for each in bounds)}]"
        return _made(code, Kind.TEXT, owner, is_a_word=False)

    def _compared(self, node: nodes.Compare) -> Term:
        left, right, symbol = self.term(node.expr), self.term(node.ops[0].expr), _COMPARISONS.get(node.ops[0].op)
        if node.ops[1:] or not symbol or not any({left.kind, right.kind} <= {*k} for k in (_TEXTS, [Kind.INTEGER])):
            raise NotNative("a template has a comparison that may differ here")
        return Term(f"({left.code} {symbol} {right.code})", Kind.BOOLEAN, True, left.is_open or right.is_open)

    def _chosen(self, node: nodes.CondExpr) -> Term:
        test, yes, no = self.term(node.test), self.term(node.expr1), self.term(node.expr2) if node.expr2 else None
        if test.kind is not Kind.BOOLEAN or no is None or yes.kind is not no.kind:
            raise NotNative("a template has a condition that may differ here")
        code = f"({yes.code} if {test.code} else {no.code})"
        return _made(code, yes.kind, test, yes, no, is_a_word=yes.is_a_word and no.is_a_word)

    def term(self, node: nodes.Node) -> Term:
        if (path := self._path(node)) and (named := self.name(path)):
            return named
        if path and not any(self.name(path[:length]) for length in range(1, len(path))):
            raise NotNative(f"a template uses {'.'.join(path[:2])}")
        match node:
            case nodes.Const():
                return constant(node.value)
            case nodes.Neg(node=nodes.Const(value=int(number))):
                return constant(-number)
            case nodes.Neg():
                return _arithmetic("-", constant(0), self.term(node.node))
            case nodes.Getitem(arg=nodes.Slice() as span):
                return self._sliced(self.term(node.node), span)
            case nodes.Getitem():
                return _member(self.term(node.node), self.term(node.arg).constant)
            case nodes.Getattr():
                return _member(self.term(node.node), node.attr)
            case nodes.Concat():
                parts = [*map(self.text, node.nodes)]
                code = f"({' ~ '.join(each.code for each in parts)})"
                return _made(code, Kind.TEXT, *parts, is_a_word=all(each.is_a_word for each in parts))
            case nodes.BinExpr():
                return _arithmetic(node.operator, self.term(node.left), self.term(node.right))
            case nodes.Call():
                return self._called(node)
            case nodes.Filter():
                return self._filtered(node)
            case nodes.Compare():
                return self._compared(node)
            case nodes.CondExpr():
                return self._chosen(node)
        raise NotNative("a template has an expression that may differ here")
