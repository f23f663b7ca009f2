"""Translates Airflow's templates into Dagwright's. What Airflow would render as text stays the same text."""

import ast
import re
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import Any

from dagwright.airflow.secrets import Secrets, is_sensitive
from dagwright.airflow.source import NotNative, Source, marked
from dagwright.api.fields import Json
from dagwright.authoring.python.values import key_of
from dagwright.engine.templating.budget import TemplateError
from dagwright.engine.templating.expressions import Expression
from dagwright.engine.templating.text import parse_template
from dagwright.engine.templating.vocabulary import DATE_FORMATS

_STRING = r"""'[^']*'|"[^"]*\""""
_TOKEN = re.compile(
    rf"""(?<![\w.])(?:(?:ti|task_instance)\.xcom_pull(?P<pull>\([^()]*\))|var\.(?P<form>value|json)\.(?P<var>(?!get\()\w+)"""
    rf"""|params(?:\.(?P<param>(?!get\()\w+)|\[["'](?P<key>[^"']+)["']\])"""
    rf"""|(?P<name>(?:dag|task|ti|task_instance|dag_run)\.\w+|[a-z_]+\b(?!\s*=[^=])))|\|\s*\w+|{_STRING}"""
)
_DAY_OF = {"yesterday": "{}.subtract(days=1)", "tomorrow": "{}.add(days=1)"}
_DATES = ("logical_date", "data_interval_start", "data_interval_end")
_SAME = {"run_id", "macros", "none", "true", "false", "and", "or", "not", "in", "is", "if", "else", "defined"}
_TASK = ("task.task_id", "ti.task_id", "task_instance.task_id")
_PULL_ARGUMENTS = ("task_ids", "dag_id", "key")


@dataclass
class Templates:
    """Translates the templates of one task, and records which variables they read."""

    source: Source
    task: Json
    # The outputs of these tasks are simply their return values.
    native: Container[str]
    params: Container[str]
    secrets: Secrets
    variables: set[str] = field(default_factory=set)

    def refuse_secrets(self, text: str) -> None:
        if self.secrets.found_in(text):
            raise NotNative("it holds something that looks like a secret")

    def _date(self, name: str) -> str:
        # Airflow's dates are in UTC.
        return (
            name
            if self.source.dag["zone"] == "UTC" and self.source.dag["timetable"]["zone"] in (None, "UTC")
            else f"{name}.in_timezone('UTC')"
        )

    def _name(self, name: str) -> str:
        start, end = self._date("logical_date"), self._date("data_interval_end")
        moment, _, form = name.partition("_")
        if name in DATE_FORMATS:
            return name if start == "logical_date" else f"({start} | {name})"
        if moment in (*_DAY_OF, "next") and form in ("ds", "ds_nodash"):
            return f"({end if moment == 'next' else _DAY_OF[moment].format(start)} | {form})"
        others = {"execution_date": start, "next_execution_date": end, "dag.dag_id": repr(self.source.dag["id"])}
        others |= {"ti.try_number": "attempt", "task_instance.try_number": "attempt", "dag_run.run_id": "run_id"}
        others |= dict.fromkeys(_TASK, "task") | {each: self._date(each) for each in _DATES}
        if name not in others and name not in _SAME:
            raise NotNative(f"a template uses {name}")
        return others.get(name, name)

    def xcom(self, task: str, key: str | None) -> str:
        if task not in self.source.ancestors[self.task["id"]] or task not in self.native:
            raise NotNative("it reads an XCom of a task that runs in Airflow's image, or is not upstream")
        producer, output = self.source.tasks[task], f"outputs{key_of(task)}"
        if producer["fields"].get("do_xcom_push") is False or producer["in_mapped_group"]:
            raise NotNative("it reads an XCom that is not simply an output")
        if key in (None, "return_value"):
            return f"(({output} or []) | reject('none') | list)" if producer["expand"] is not None else output
        if not producer["fields"].get("multiple_outputs") or producer["expand"] is not None:
            raise NotNative("it reads an XCom by its key")
        return f"({output}{key_of(str(key))} | default(none))"

    def _pull(self, call: str) -> str:
        try:
            parsed = ast.parse(f"f{call}", mode="eval").body
            assert isinstance(parsed, ast.Call)
            given = dict(zip(_PULL_ARGUMENTS, map(ast.literal_eval, parsed.args), strict=False))
            given |= {str(each.arg): ast.literal_eval(each.value) for each in parsed.keywords}
        except (SyntaxError, ValueError):
            given = {}
        if not isinstance(given.get("task_ids"), str) or not set(given) <= {"task_ids", "key"}:
            raise NotNative("a template calls xcom_pull for more than one named task's XCom")
        return self.xcom(given["task_ids"], given.get("key"))

    def param(self, name: str) -> str:
        own, of_dag = self.task["params"], self.source.dag["params"].get(name)
        if name in self.params and own.get(name, of_dag and of_dag["value"]) == of_dag["value"]:
            return f"params{key_of(name)}"
        if of_dag is None and isinstance(own.get(name), str | int | float):
            return repr(own[name])
        raise NotNative(f"a template uses the param {name}")

    def _token(self, found: re.Match[str]) -> str:
        if found["pull"]:
            return self._pull(found["pull"])
        if name := found["var"]:
            if is_sensitive(name):
                raise NotNative(f"a template uses the secret variable {name}")
            self.variables.add(name)
            return f"(vars.{name} | fromjson)" if found["form"] == "json" else f"vars.{name}"
        if name := found["param"] or found["key"]:
            return self.param(name)
        return self._name(found["name"]) if found["name"] else found[0]

    def _parts(self, text: str) -> Iterator[str | tuple[str]]:
        """Yields the plain text as strings, and each translated expression in a tuple."""
        options = self.source.dag["fields"]
        if "{%" in text or "{#" in text.replace("${#", "") or "{{-" in text or "-}}" in text:
            raise NotNative("a template has Jinja statements")
        if "{{" in text and any(map(options.get, ("render_template_as_native_obj", "jinja_environment_kwargs"))):
            raise NotNative("the DAG changes how templates are rendered")
        for place, part in enumerate(re.split(r"{{(.*?)}}", text, flags=re.DOTALL)):
            if place % 2 == 0:
                yield part
                continue
            if set(re.findall(r"\w+", part)) & {
                *options.get("user_defined_macros", ()),
                *options.get("user_defined_filters", ()),
            }:
                raise NotNative("a template uses the DAG's own macros")
            ours = _TOKEN.sub(self._token, part.strip())
            if re.fullmatch(r"'[^'\\{}]*'|\d+", ours):
                yield ours.strip("'")
            elif re.fullmatch(
                r"(ds|ts)\w*|task|run_id|vars\.\w+|\([^|]*\| (ds|ts)\w*\)|macros\.ds_\w+\([^()]*\)", ours
            ):
                yield (ours,)
            else:
                yield (f"{ours} | pystr" if re.fullmatch(r"[\w.]+(\['[^']*'\])*", ours) else f"({ours}) | pystr",)

    def text(self, text: Any) -> str:
        if not isinstance(text, str):
            return self.text(text := str(text)) if isinstance(text, int | float) else _as_text(self.value(text))
        return "".join(part if isinstance(part, str) else f"{{{{ {part[0]} }}}}" for part in self._parts(text))

    def value(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.text(value)
        if marked(value, "xcom"):
            return f"{{{{ {self.xcom(value['task'], value['key'])} }}}}"
        if marked(value, "param"):
            return f"{{{{ {self.param(value['name'])} }}}}"
        if isinstance(value, dict) and "$" in value:
            raise NotNative(f"an argument is not plain data ({value['$']})")
        if isinstance(value, dict):
            return {key: "{{ none }}" if each is None else self.value(each) for key, each in value.items()}
        return [*map(self.value, value)] if isinstance(value, list) else value

    def script(self, text: str) -> tuple[str, dict[str, str]]:
        """Returns a bash script and the variables that pass data to it, where Airflow would paste the data in."""
        script, variables = "", dict[str, str]()
        for part in self._parts(text):
            if isinstance(part, str) or not _reads_data(part[0]):
                script += part if isinstance(part, str) else f"{{{{ {part[0]} }}}}"
                continue
            if "<<" in script or "$(" in script or "`" in script:
                raise NotNative("a template stands inside a here-document or a command substitution")
            variables[name := f"VALUE_{len(variables) + 1}"] = f"{{{{ {part[0]} }}}}"
            unclosed = re.sub(r"""\\.|'[^']*'|"(?:[^"\\]|\\.)*"|(?<!\S)#.*\n""", "", script).lstrip()
            is_single_quoted = re.match(r"""[^"']*'""", unclosed)
            script += f"'\"${{{name}}}\"'" if is_single_quoted else f"${{{name}}}"
        return script, variables


def _as_text(value: Any) -> str:
    if not isinstance(value, str):
        raise NotNative("a field that should be text is not")
    return value


def _reads_data(expression: str) -> bool:
    try:
        [parsed] = parse_template(f"{{{{ {expression} }}}}")
    except TemplateError as error:
        raise NotNative(f"a template has no translation: {error}") from None
    assert isinstance(parsed, Expression)
    return any(reference.name in ("params", "outputs", "vars") for reference in parsed.references)
