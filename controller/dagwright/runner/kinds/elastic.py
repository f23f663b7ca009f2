"""Runs an `elasticsearch` task."""

import base64
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import Any

from elasticsearch import Elasticsearch
from elasticsearch.helpers import streaming_bulk

from dagwright.runner.kinds import exact_json
from dagwright.runner.kinds.causes import may_pass
from dagwright.runner.kinds.elastic_client import Json, all_hits, client_for, errors_by_cause, first_hits, reason_in
from dagwright.runner.kinds.support import (
    NEEDS_THE_STORE,
    Connection,
    first_cause,
    in_workspace,
    is_an_input,
    list_output,
    new_file,
)
from dagwright.runner.outputs.json_text import GrowingList
from dagwright.runner.outputs.sending import Sender
from dagwright.runner.protocol import Fail, TaskError

_ERRORS_SHOWN = 3
# This gives the word of the output for each result of the server's. `exists` stands for a 409 to `create`.
_RESULTS = {
    "upsert": {"created": "created", "updated": "updated", "noop": "unchanged"},
    # `index` sends `create` only with an id made here, so a document that exists is from an earlier try of this task.
    "index": {"created": "created", "exists": "created", "updated": "replaced"},
    "create": {"created": "created", "exists": "existing"},
    "delete": {"deleted": "deleted", "not_found": "missing"},
}
# With a first wait of half a second, these retries take about a minute and a half in all.
_RETRIES_ON_429 = 8


def _lines(name: str) -> Iterator[Any]:
    try:
        with open(name if is_an_input(name) else in_workspace(name), encoding="utf-8-sig") as file:
            for number, line in enumerate(file, 1):
                try:
                    yield from [] if line.isspace() else [exact_json.loads(line)]
                except exact_json.RepeatedKey as error:
                    raise Fail(f"in line {number} of {name}, {error}") from None
                except ValueError:
                    raise Fail(f"line {number} of {name} is not JSON; the file needs one object a line") from None
    except (OSError, UnicodeDecodeError) as error:
        kind = Fail if isinstance(error, FileNotFoundError | IsADirectoryError | UnicodeDecodeError) else TaskError
        raise kind(f"{name} cannot be read: {first_cause(error)}") from None


def _is_key(value: Any) -> bool:
    return type(value) in (str, int) and value != ""


def _id_field_of(document: Json, chosen: str | None) -> str:
    """Returns the field with a document's id. Unless the task names one, a hit goes back under its own `_id`."""
    if chosen is None and _is_key(document.get("_id")):
        return "_id"
    if chosen in (None, "id"):
        return "_id" if document.get("id") is None and document.get("_id") is not None else "id"
    return str(chosen)


def _operations(action: str, documents: Iterable[Any], id_field: str | None, instance: str) -> Iterator[Any]:
    """Yields each document as the header and body of a bulk item. Each has an id, so sending it twice does no harm."""
    # Ids that start alike and count up are the cheapest for the server to look up.
    prefix = base64.urlsafe_b64encode(sha256(instance.encode()).digest()[:12]).decode()
    for position, given in enumerate(documents):
        document = {id_field or "id": given} if action == "delete" and not isinstance(given, dict) else given
        if not isinstance(document, dict):
            raise Fail(f"documents[{position}] is not an object")
        key, routing = document.get(field := _id_field_of(document, id_field)), document.pop("_routing", None)
        document.pop("_id", None)
        if not (routing is None or _is_key(routing)):
            raise Fail(f"documents[{position}] has no text or whole number in its _routing")
        where = {"_id": str(key)} if routing is None else {"_id": str(key), "routing": str(routing)}
        if key is None and field == "id" and action in ("index", "create"):
            source = exact_json.dumps(document).encode(errors="backslashreplace")
            yield {"create": where | {"_id": f"{prefix}{position:08x}{sha256(source).hexdigest()[:16]}"}}, source
        elif not _is_key(key):
            raise Fail(f"documents[{position}] has no text or whole number in its idField, {field!r}")
        elif action == "upsert":
            yield {"update": where | {"retry_on_conflict": 3}}, {"doc": document, "doc_as_upsert": True}
        else:
            yield {action: where}, None if action == "delete" else document


def _write(keys: Connection, client: Elasticsearch, index: str, action: str, operations: Iterable[Any]) -> Json:
    counts = Counter(dict.fromkeys(_RESULTS[action].values(), 0))
    errors: list[str] = []
    failed, is_final = 0, False
    for _, reply in streaming_bulk(
        client,
        operations,
        index=index,
        expand_action_callback=lambda operation: operation,  # type: ignore[arg-type, return-value]
        chunk_size=2000,
        max_chunk_bytes=5 * 2**20,
        raise_on_error=False,
        max_retries=_RETRIES_ON_429,
        initial_backoff=0.5,
        max_backoff=30,
    ):
        [(operation, item)] = reply.items()
        if "error" not in item or (operation, item["status"]) == ("create", 409):
            counts[_RESULTS[action][item.get("result", "exists")]] += 1
            continue
        failed, is_final = failed + 1, is_final or not may_pass(item["status"])
        if len(errors) < _ERRORS_SHOWN:
            errors.append(keys.excerpt(f"id {item.get('_id')}: {reason_in(item['error'])}"))
    if errors:
        remedy = "; a data stream takes action: create" if "op_type of create" in errors[0] else ""
        told = f"{failed} of {failed + counts.total()} documents failed: {'; '.join(errors)}{remedy}"
        raise (Fail if is_final else TaskError)(told)
    print(f"{index}: " + ", ".join(f"{count} {word}" for word, count in counts.items()))
    return dict(counts)


def _line_for(hit: Json) -> str:
    address = {name: hit[name] for name in ("_id", "_routing") if name in hit}
    return exact_json.dumps(address | hit.get("_source", {})) + "\n"


def _search(
    client: Elasticsearch,
    index: str,
    query: Any,
    sort: list[Any],
    limit: int | None,
    save_to: str | None,
    sender: Sender | None = None,
) -> Any:
    # Unless it counts all hits, OpenSearch can pass over documents that lack the field that they are sorted by.
    search: Json = {
        "index": index,
        "query": query or None,
        "sort": sort or None,
        "track_total_hits": bool(sort) or None,
    }
    hits = first_hits(client, size=limit, **search) if limit else all_hits(client, **search)
    lines = (_line_for(hit).encode(errors="backslashreplace") for hit in hits)
    if save_to:
        with new_file(save_to) as file:
            return sum(bool(file.write(line)) for line in lines)
    found = GrowingList()
    for line in lines:
        found.append(exact_json.loads_for_output(line.decode()))
        if found.is_large and not sender:
            raise Fail(f"the hits pass {NEEDS_THE_STORE}; use limit or saveTo")
    return list_output(found, sender)


def run(
    keys: Connection,
    action: str,
    index: str,
    documents: Any,
    documents_file: str | None,
    id_field: str | None,
    refresh: bool,
    instance: str | None,
    **search: Any,
) -> Any:
    if not index:
        raise Fail("index is empty")
    with errors_by_cause(keys, f"the server of {keys.secret}"), client_for(keys) as client:
        if action == "search":
            return _search(client, index, **search)
        if not (documents_file or isinstance(documents, list)):
            raise Fail("documents must be a list")
        given = _lines(documents_file) if documents_file else documents
        operations = _operations(action, given, id_field, instance or os.urandom(16).hex())
        # A list is checked whole before any of it is sent.
        counts = _write(keys, client, index, action, operations if documents_file else list(operations))
        if refresh and (failed := client.indices.refresh(index=index, ignore_unavailable=True)["_shards"]["failed"]):
            raise TaskError(f"the documents were written, but {failed} shards could not be refreshed")
        return counts
