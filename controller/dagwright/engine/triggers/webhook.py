"""Reads the event in a request to a webhook: a body of `id` and `params`, a CloudEvent, or any JSON with templates."""

import hashlib
import hmac
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

from pydantic_core import from_json

from dagwright.api.fields import Json, map_at, maps_at
from dagwright.api.params import Param
from dagwright.api.problems import FieldPath, Invalid, Problem, check_nesting, listing, suggestion
from dagwright.api.triggers import Webhook
from dagwright.engine.templating.budget import Budget, TemplateError
from dagwright.engine.templating.expressions import NESTED_TOO_DEEPLY, Expression
from dagwright.engine.templating.text import parse_template, render_value
from dagwright.engine.triggers.events import Event, event_of

_NAMES = ("body", "headers", "event")
_CLOUD_EVENT = "application/cloudevents"


def accepts(webhook: Webhook, token: str) -> bool:
    given = hashlib.sha256(token.encode(errors="replace")).hexdigest()
    return any(hmac.compare_digest(given, each.lower()) for each in webhook.token_sha256)


def is_known_token(spec: Json, token: str) -> bool:
    """Tells whether any webhook in a spec takes the token. The spec need not be valid."""
    given = (map_at(trigger, "webhook").get("tokenSha256") for trigger in maps_at(spec, "triggers"))
    digests = [str(each) for listed in given for each in (listed if isinstance(listed, list) else [listed])]
    return accepts(Webhook.model_construct(token_sha256=[each for each in digests if each.isascii()]), token)


def _templates(webhook: Webhook) -> Iterator[tuple[FieldPath, Any]]:
    yield from [(("id",), webhook.id)] if webhook.id is not None else ()
    yield from ((("params", name), value) for name, value in (webhook.params or {}).items())


def _template_problem(value: Any) -> str | None:
    if not isinstance(value, str):
        return "has a template within it; write the whole value as one template" if "{{" in str(value) else None
    try:
        expressions = [part for part in parse_template(value) if isinstance(part, Expression)]
    except TemplateError as error:
        return str(error)
    if others := [each.name for part in expressions for each in part.references if each.name not in _NAMES]:
        return f"unknown name {others[0]!r}; a webhook's templates read {listing(_NAMES)}"
    return NESTED_TOO_DEEPLY if any(each.is_too_deep for each in expressions) else None


def mapping_problems(webhook: Webhook, declared: Mapping[str, Param], at: FieldPath) -> Iterator[Problem]:
    for path, value in _templates(webhook):
        if message := _template_problem(value):
            yield Problem((*at, *path), message)
    if webhook.id is not None and "{{" not in webhook.id:
        yield Problem((*at, "id"), 'is the same for every event; write a template, such as "{{ body.id }}"')
    for name in (name for name in webhook.params or () if name not in declared):
        yield Problem((*at, "params", name), f"the pipeline has no such parameter{suggestion(name, declared)}")
    for name, param in declared.items() if webhook.params is not None else ():
        if param.default is None and name not in (webhook.params or ()):
            yield Problem((*at, "params"), f"lacks {name}, which has no default")


def _refuse(message: str) -> NoReturn:
    raise Invalid([Problem((), message)])


def _parsed(content: bytes) -> Any:
    try:
        body = from_json(content.removeprefix(b"\xef\xbb\xbf").strip() or b"null", allow_inf_nan=False)
    except ValueError as error:
        _refuse(f"the body is not JSON in UTF-8: {error}")
    check_nesting(body, ("body",))
    return body


def _unwrapped(body: Any, headers: Mapping[str, str]) -> tuple[Any, Json | None]:
    """Returns the data, and the attributes if it is a CloudEvent, which may have them in its body or its headers."""
    content_type = headers.get("content-type", "").lower()
    if content_type.startswith(f"{_CLOUD_EVENT}-batch"):
        _refuse("a batch of CloudEvents is not taken; send each by itself")
    if content_type.startswith(_CLOUD_EVENT) or (isinstance(body, dict) and body.keys() >= {"specversion", "source"}):
        if not isinstance(body, dict) or "data_base64" in body:
            _refuse("a CloudEvent must be a map, with JSON in data and no data_base64")
        return body.get("data"), {key: value for key, value in body.items() if key != "data"}
    attributes = {key.removeprefix("ce-"): value for key, value in headers.items() if key.startswith("ce-")}
    return body, attributes if "specversion" in attributes else None


def event_in_request(webhook: Webhook, content: bytes, headers: Mapping[str, str]) -> Event:
    """`headers` has its names in lower case, and lacks the token. Raises Invalid."""
    body, attributes = _unwrapped(_parsed(content), headers)
    scope, budget = {"body": body, "headers": dict(headers), "event": attributes}, Budget()
    filled: dict[FieldPath, Any] = {}
    for path, value in _templates(webhook):
        try:
            filled[path] = render_value(value, scope, budget) if isinstance(value, str) else value
        except TemplateError as error:
            raise Invalid([Problem(path, str(error))]) from None
    own = body if isinstance(body, dict) else {}
    params: Any
    if webhook.params is not None:
        params = {name: filled["params", name] for name in webhook.params}
    elif attributes is not None:
        params = body
    elif webhook.id is None and not (isinstance(body, dict | None) and own.keys() <= {"id", "params"}):
        _refuse("the body must be a map with only id and params, unless the webhook has templates for them")
    else:
        params = own.get("params")
    if webhook.id is not None:
        for part in (each for each in parse_template(webhook.id) if isinstance(each, Expression)):
            if part.evaluate(scope, Budget()) in (None, ""):
                raise Invalid([Problem(("id",), f"{{{{ {part.source.strip():.100} }}}} is empty in this request")])
        return event_of(filled["id",], params)
    if attributes is not None:
        # An id is unique only within its source.
        return event_of(f"{attributes.get('source', '')} {event_of(attributes.get('id'), None).id}", params)
    return event_of(own.get("id", headers.get("idempotency-key")), params)
