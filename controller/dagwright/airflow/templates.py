"""Translates Airflow's templates into Dagwright's. What Airflow would render as text stays the same text."""

import ast
import shlex
from collections.abc import Container, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jinja2
from jinja2 import nodes

from dagwright.airflow.expressions import Kind, Term, Translator, constant, date_text
from dagwright.airflow.secrets import Secrets
from dagwright.airflow.source import NotNative, Source, marked
from dagwright.api.fields import Json
from dagwright.authoring.python.values import key_of
from dagwright.engine.templating.vocabulary import DATE_FORMATS
from dagwright.runner.naming import digest

_JINJA = jinja2.Environment()
_DATES = ("logical_date", "data_interval_start", "data_interval_end")
_DAYS_AWAY = {"yesterday": "subtract", "tomorrow": "add"}
_KINDS = {str: Kind.TEXT, int: Kind.INTEGER, bool: Kind.BOOLEAN}
# A character from here on, which has no meaning in Unicode, holds an expression's place while a command is split.
_FIRST_MARK = 0xF0000
_Piece = str | Term


def _written(pieces: Iterable[_Piece]) -> str:
    """Returns one of Dagwright's templates, in which nothing but the terms is an expression."""
    joined: list[_Piece] = []
    for piece in pieces:
        joined += [f"{joined.pop()}{piece}" if joined and type(joined[-1]) is type(piece) is str else piece]
    text = ""
    for place, piece in enumerate(joined):
        if isinstance(piece, Term):
            text += f"{{{{ {piece.code[1:-1] if _is_in_brackets(piece.code) else piece.code} }}}}"
        elif piece == "\n" and len(joined) > 1:
            # Beside a lone expression, Dagwright takes a line break for YAML's.
            text += "{{ '\\n' }}"
        else:
            brace = piece.endswith("{") and place + 1 < len(joined)
            text += "{{ '{{' }}".join(piece[: -1 if brace else None].split("{{")) + "{{ '{' }}" * brace
    if "{{{" in text.replace("'{{'", ""):
        raise NotNative("a text has three braces in a row")
    return text


def _is_in_brackets(code: str) -> bool:
    depth = 0
    for place, (_, token, value) in enumerate(tokens := [*_JINJA.lex(f"{{{{{code} }}}}")][1:-2]):
        depth += {"(": 1, ")": -1}.get(value, 0) if token == "operator" else 0
        if depth == 0:
            return 0 < place == len(tokens) - 1
    return False


def literal(text: str) -> str:
    """Returns a template that gives the text as it is, for a field that Airflow does not render."""
    return _written([text])


def split(command: str) -> Any:
    """Returns the words that Docker's client makes of a command."""
    try:
        words = ast.literal_eval(command.strip()) if command.strip().startswith("[") else shlex.split(command)
    except (SyntaxError, ValueError):
        raise NotNative("its command cannot be split into words") from None
    if not all(isinstance(each, str) for each in words):
        raise NotNative("its command is not a list of words")
    return words


@dataclass
class Templates:
    """Translates the templates of one task."""

    source: Source
    task: Json
    # The outputs of these tasks are simply their return values.
    native: Container[str]
    params: Container[str]
    secrets: Secrets

    def refuse_secrets(self, text: str) -> None:
        if self.secrets.found_in(text):
            raise NotNative("it holds something that looks like a secret")

    @cached_property
    def _translator(self) -> Translator:
        fields = self.source.dag["fields"]
        own = {**fields.get("user_defined_macros", {}), **fields.get("user_defined_filters", {})}
        return Translator(self._name, self._pull, own, self.source.dag["shows_dates_alike"])

    def date(self, name: str) -> Term:
        """Returns one of the run's dates in UTC, where Airflow has them."""
        timetable = self.source.dag["timetable"]
        parts = [timetable, *timetable["parts"], *(inner for each in timetable["parts"] for inner in each["parts"])]
        is_utc = {self.source.dag["zone"], *(each["zone"] for each in parts)} <= {None, "UTC"}
        return Term(name if is_utc else f"{name}.in_timezone('UTC')", Kind.MOMENT)

    def _name_of_airflow_2(self, name: str) -> Term | None:
        start, (day, _, form) = self.date("logical_date"), name.partition("_")
        if day in _DAYS_AWAY and form in ("ds", "ds_nodash"):
            return date_text(Term(f"{start.code}.{_DAYS_AWAY[day]}(days=1)", Kind.MOMENT), form)
        return start if name == "execution_date" else None

    def _name(self, path: tuple[str, ...]) -> Term | None:
        match path:
            case [name] if name in DATE_FORMATS:
                return date_text(self.date("logical_date"), name)
            case [name] if name in _DATES:
                return self.date(name)
            case [name] if self.source.dag["is_airflow_2"]:
                return self._name_of_airflow_2(name)
            case ["dag" | "ti" | "task_instance" | "task", "dag_id"]:
                return constant(self.source.dag["id"])
            case ["ti" | "task_instance" | "task", "task_id"]:
                return constant(self.task["id"])
            case ["params", name] if not hasattr({}, name) and name not in ("dump", "validate", "get_param"):
                return self._param(name)
        return None

    def xcom(self, task: str, key: str | None) -> str:
        if task not in self.source.ancestors[self.task["id"]] or task not in self.native:
            raise NotNative("it reads an XCom of a task that runs in Airflow's image, or is not upstream")
        producer, output = self.source.tasks[task], f"outputs{key_of(task)}"
        if producer["fields"].get("do_xcom_push") is False or producer["mapped_groups"]:
            raise NotNative("it reads an XCom that is not simply an output")
        if key in (None, "return_value"):
            values = f"(({output} or []) | reject('none') | list)"
            return (
                output
                if producer["expand"] is None
                else f"({values} or none)"
                if self.source.dag["is_airflow_2"]
                else values
            )
        if not producer["fields"].get("multiple_outputs") or producer["expand"] is not None:
            raise NotNative("it reads an XCom by its key")
        return f"({output}{key_of(str(key))} | default(none))"

    def _pull(self, args: list[Term], kwargs: dict[str, Term]) -> Term:
        given = {name: each.constant for name, each in (dict(zip(["task_ids"], args, strict=False)) | kwargs).items()}
        task, key = given.pop("task_ids", None), given.pop("key", "return_value")
        if args[1:] or given or not (isinstance(task, str) and isinstance(key, str)):
            raise NotNative("a template calls xcom_pull for more than one named task's XCom")
        code = self.xcom(task, key)
        if any(each["expand"] is not None for each in (self.task, self.source.tasks[task])):
            raise NotNative("a template calls xcom_pull for a mapped task")
        return Term(code, Kind.DATA, is_open=True)

    def _param(self, name: str) -> Term:
        own, of_dag = self.task["params"], self.source.dag["params"].get(name)
        if name not in self.params or of_dag is None or own.get(name, of_dag["value"]) != of_dag["value"]:
            raise NotNative(f"a template uses the param {name}")
        if "params" in self.task["inexact"]:
            raise NotNative("its params hold a tuple or the like, which JSON would change")
        kind = _KINDS.get(type(of_dag["value"]), Kind.DATA)
        if of_dag["schema"].get("type") not in (None, "string", "integer", "boolean"):
            kind = Kind.DATA
        is_simple = kind in (Kind.INTEGER, Kind.BOOLEAN)
        return Term(f"params{key_of(name)}", kind, is_simple, is_open=not (is_simple or "enum" in of_dag["schema"]))

    def _nodes(self, text: Any) -> list[nodes.Expr]:
        if not isinstance(text, str):
            raise NotNative("a field that should be text is not")
        if not self.source.dag["renders_as_usual"]:
            raise NotNative("the DAG changes how templates are rendered")
        if text.endswith(tuple(self.task["template_ext"])) or digest(text) in self.source.read["templates"]:
            raise NotNative("a template is in a file")
        try:
            body = _JINJA.parse(text).body
        except (jinja2.TemplateSyntaxError, RecursionError):
            raise NotNative("a template is not plain Jinja") from None
        outputs = [each for each in body if isinstance(each, nodes.Output)]
        if len(outputs) < len(body):
            raise NotNative("a template has Jinja statements")
        return [node for each in outputs for node in each.nodes]

    def _pieces(self, text: Any) -> list[_Piece]:
        found = (n.data if isinstance(n, nodes.TemplateData) else self._translator.text(n) for n in self._nodes(text))
        return [each.constant if isinstance(each, Term) and isinstance(each.constant, str) else each for each in found]

    def text(self, text: Any) -> str:
        return _written(self._pieces(text))

    def moment(self, text: Any) -> str:
        """Translates a template that is one date and time."""
        terms = [self._translator.term(each) for each in self._nodes(text)]
        if len(terms) != 1 or terms[0].kind not in (Kind.MOMENT, Kind.ZONED):
            raise NotNative("its time is not plainly a date with a zone")
        return _written(terms)

    def script(self, text: Any) -> str:
        """Translates a script. Airflow pastes data into it, where it can run as code, and Dagwright never does."""
        pieces = self._pieces(text)
        if any(isinstance(each, Term) and each.is_open for each in pieces):
            raise NotNative("a template pastes a param or an XCom into its script")
        return _written(pieces)

    def words(self, command: Any) -> list[str]:
        """Translates a command that is split into words once it has been rendered."""
        pieces = self._pieces(command)
        marks = {chr(_FIRST_MARK + place): each for place, each in enumerate(pieces) if isinstance(each, Term)}
        if not all(each.is_a_word for each in marks.values()) or not marks.keys().isdisjoint(command):
            raise NotNative("a template in its command may be split into several words")
        text = "".join(each if isinstance(each, str) else chr(_FIRST_MARK + place) for place, each in enumerate(pieces))
        return [_written(marks.get(each, each) for each in word) for word in split(text)]

    def value(self, value: Any) -> Any:
        """Translates an argument of any type."""
        if isinstance(value, str):
            return self.text(value)
        if marked(value, "xcom"):
            return _written([Term(self.xcom(value["task"], value["key"]), Kind.DATA)])
        if marked(value, "param"):
            return _written([self._param(value["name"])])
        if isinstance(value, dict):
            if "$" in value:
                raise NotNative(f"an argument is not plain data ({value['$']})")
            if list(value) != sorted(value) or any("{{" in key for key in value):
                raise NotNative("an argument is a map whose keys Kubernetes would put in another order")
            return {key: self.value(each) for key, each in value.items()}
        if isinstance(value, list):
            return [*map(self.value, value)]
        # Kubernetes drops a null, makes 1 of 1.0, and rounds a long number.
        if value is None or (isinstance(value, float) and value.is_integer()) or abs(value) > 2**53:
            return f"{{{{ {'none' if value is None else repr(value)} }}}}"
        return value
