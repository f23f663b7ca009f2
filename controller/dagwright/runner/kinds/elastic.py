"""Runs an `elasticsearch` task."""

import json
import ssl
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from elasticsearch import ApiError, Elasticsearch, TransportError
from elasticsearch.helpers import scan, streaming_bulk

from dagwright.runner.kinds.support import Connection, first_cause, in_workspace, new_file
from dagwright.runner.protocol import OUTPUT_BYTES, TaskError, encode_output

_ERRORS_SHOWN = 3
_RESULTS = {
    "upsert": {"created": "created", "updated": "updated", "noop": "unchanged"},
    "index": {"created": "created", "updated": "replaced"},
    "delete": {"deleted": "deleted", "not_found": "missing"},
}
# With a first wait of half a second, these retries take about a minute and a half in all.
_RETRIES_ON_429 = 8


def client_for(keys: Connection) -> Elasticsearch:
    secret = keys.secret
    hosts = (keys.get("hosts") or keys.get("host") or keys.get("url", "")).replace(",", " ").split()
    if bool(hosts) == ("cloudid" in keys):
        raise TaskError(f"the Secret {secret} needs either the key hosts or the key cloudId")
    options: dict[str, Any] = {"hosts": hosts} if hosts else {"cloud_id": keys["cloudid"].strip()}
    if "apikey" in keys:
        options["api_key"] = keys["apikey"].strip()
    elif "password" in keys:
        options["basic_auth"] = (keys.get("username", "elastic"), keys["password"])
    elif "username" in keys:
        raise TaskError(f"the Secret {secret} has the key username, but no key password")
    try:
        if "cacrt" in keys:
            options["ssl_context"] = ssl.create_default_context(cadata=keys["cacrt"])
        return Elasticsearch(**options, request_timeout=60, retry_on_status=(502, 503, 504))
    except ssl.SSLError:
        raise TaskError(f"the key ca.crt of the Secret {secret} is not a PEM certificate") from None
    except ValueError as error:
        raise TaskError(f"the Secret {secret} cannot be used: {error}") from None


def _lines(name: str) -> Iterator[Any]:
    try:
        with open(in_workspace(name), encoding="utf-8-sig") as file:
            for number, line in enumerate(file, 1):
                try:
                    yield from [] if line.isspace() else [json.loads(line)]
                except ValueError:
                    raise TaskError(f"line {number} of {name} is not JSON; the file needs one object a line") from None
    except (OSError, UnicodeDecodeError) as error:
        raise TaskError(f"{name} cannot be read: {first_cause(error)}") from None


def _operations(action: str, documents: Iterable[Any], id_field: str) -> Iterator[tuple[Any, Any]]:
    """Yields each document as the header and body of a bulk item."""
    for position, given in enumerate(documents):
        document = {id_field: given} if action == "delete" and not isinstance(given, dict) else given
        if not isinstance(document, dict):
            raise TaskError(f"documents[{position}] is not an object")
        key = document.pop("_id", None) if id_field == "_id" else document.get(id_field)
        document.pop("_id", None)
        if action == "index" and key is None and id_field == "id":
            yield {"index": {}}, document
        elif type(key) not in (str, int) or key == "":
            raise TaskError(f"documents[{position}] has no text or whole number in its idField, {id_field!r}")
        elif action == "upsert":
            yield {"update": {"_id": str(key), "retry_on_conflict": 3}}, {"doc": document, "doc_as_upsert": True}
        else:
            yield {action: {"_id": str(key)}}, None if action == "delete" else document


def _item_error(item: dict[str, Any]) -> str:
    return f"id {item.get('_id')}: {item['error'].get('type')}: {item['error'].get('reason', '')[:200]}"


def _write(client: Elasticsearch, index: str, action: str, operations: Iterable[Any]) -> dict[str, int]:
    results: Counter[str] = Counter()
    errors: list[str] = []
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
        [item] = reply.values()
        results["failed" if "error" in item else item["result"]] += 1
        if "error" in item and len(errors) < _ERRORS_SHOWN:
            errors.append(_item_error(item))
    if errors:
        raise TaskError(f"{results['failed']} of {results.total()} documents failed: {'; '.join(errors)}")
    counts = {word: results[result] for result, word in _RESULTS[action].items()}
    print(f"{index}: " + ", ".join(f"{count} {word}" for word, count in counts.items()))
    return counts


def _search(
    client: Elasticsearch, index: str, query: Any, sort: list[Any], limit: int | None, save_to: str | None
) -> Any:
    body: dict[str, Any] = {"query": query or {"match_all": {}}} | ({"sort": sort} if sort else {})
    if limit:
        hits = client.search(index=index, size=limit, allow_partial_search_results=False, **body)["hits"]["hits"]
    else:
        hits = scan(client, index=index, query=body, preserve_order=bool(sort))
    documents, size, found = ({"_id": hit["_id"], **hit.get("_source", {})} for hit in hits), 0, []
    if save_to:
        with open(new_file(save_to), "w", encoding="utf-8") as file:
            return sum(bool(file.write(json.dumps(document, ensure_ascii=False) + "\n")) for document in documents)
    for document in documents:
        found.append(document)
        if (size := size + len(encode_output(document).encode())) > OUTPUT_BYTES:
            raise TaskError(f"the hits pass the limit of {OUTPUT_BYTES // 1024} KiB for an output; use limit or saveTo")
    return found


def root_cause(error: TransportError) -> object:
    while error.errors and isinstance(error.errors[0], TransportError):
        error = error.errors[0]
    return first_cause(error.errors[0]) if error.errors else error.message


def run(
    keys: Connection,
    action: str,
    index: str,
    documents: Any,
    documents_file: str | None,
    id_field: str,
    refresh: bool,
    **search: Any,
) -> Any:
    try:
        with client_for(keys) as client:
            if action == "search":
                return _search(client, index, **search)
            if documents_file:
                counts = _write(client, index, action, _operations(action, _lines(documents_file), id_field))
            elif isinstance(documents, list):
                # All documents are checked before any is sent.
                counts = _write(client, index, action, list(_operations(action, documents, id_field)))
            else:
                raise TaskError("documents must be a list")
            if refresh:
                client.indices.refresh(index=index, ignore_unavailable=True)
            return counts
    except ApiError as error:
        raise TaskError(f"the server of {keys.secret} answered {error.status_code}: {str(error)[:300]}") from None
    except TransportError as error:
        raise TaskError(f"cannot reach the server of {keys.secret}: {root_cause(error)}") from None
