"""Says what an expression can do with a value that has parts in the store.

It can pass a part on, count it, and pick it out of a list or a map. A file or a folder is also the text of its path.
All else would need the data, and is refused.
"""

from typing import Any

from dagwright.engine.task.parts import LaterText, Part, first_part, parts_in, with_parts_as
from dagwright.engine.templating.budget import Budget, as_text
from dagwright.runner.outputs import PATHS

# These look at a list or a map, and at its items only through other filters and tests.
_REARRANGING = {"first", "last", "length", "count", "list", "reverse", "slice", "items", "get", "keys", "values"}
_REARRANGING |= {"map", "select", "reject", "selectattr", "rejectattr", "mapping", "sequence", "iterable"}
_COMPARING = ("eq", "ne", "==", "!=", "equalto", "sameas")
_CANNOT_COMPUTE = "templates cannot compute with that; pass it to a task, or return what is needed beside it"


def refuse_if_unknown(value: Any) -> None:
    """Refuses to tell whether something within large JSON is there, or is null."""
    if isinstance(value, Part) and value.within:
        raise value.refusal("only a task can tell what is within that")


def without_parts(value: Any, budget: Budget) -> Any:
    """Returns the value with a path for each file and folder, and refuses any other part."""
    if (part := first_part(value := with_paths(value, budget))) is not None:
        raise part.refusal(_CANNOT_COMPUTE)
    return value


def with_paths(value: Any, budget: Budget) -> Any:
    return with_parts_as(value, lambda part: budget.path_of(part) if part.type in PATHS else part)


def arguments_for(name: str, args: list[Any], budget: Budget) -> list[Any]:
    """Returns arguments with which a filter, test, method or operator gives the answer that the data would."""
    subject = args[0] if args else None
    if name == "none" or (name in _COMPARING and any(each is None for each in args)):
        for each in args:
            refuse_if_unknown(each)
        return [each if each is None else True for each in args]
    if name in ("length", "count") and isinstance(subject, Part) and subject.length is not None:
        return [range(subject.length)]
    if name in _REARRANGING and isinstance(subject, list | dict):
        # The others could leave out a part whose key is not there, and with it the error.
        for _, part in parts_in(args[1:] if name in ("map", "list") else args):
            refuse_if_unknown(part)
        return [subject, *without_parts(args[1:2], budget), *args[2:]]
    if name == "+" and all(isinstance(each, list) for each in args):
        return args
    if name in ("in", "notin") and isinstance(args[-1], dict):
        return [without_parts(subject, budget), args[-1]]
    plain: list[Any] = without_parts(args, budget)
    return plain


def text_from(pieces: list[Any], budget: Budget, *, as_json: bool = False) -> str | LaterText:
    """Joins values into text, or leaves that to the reader's pod if some are large JSON."""
    pieces = with_paths(pieces, budget)
    found = [part for _, part in parts_in(pieces)]
    for part in found:
        if part.type != "json":
            raise part.refusal("that is no text; give it to a python task as a whole argument")
    if found:
        budget.check_reader(found[0])
        return LaterText("tojson" if as_json else "text", as_data(pieces))
    return as_text(pieces)[1:-1] if as_json else "".join(map(as_text, pieces))


def as_data(value: Any) -> Any:
    """Makes dates and keys text, as JSON does, and keeps the parts."""
    if isinstance(value, dict):
        return {as_text(key): as_data(each) for key, each in value.items()}
    if isinstance(value, list):
        return type(value)(map(as_data, value))
    return value if value is None or isinstance(value, int | float | Part | LaterText) else as_text(value)
