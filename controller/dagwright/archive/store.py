"""Writes to the archive and reads from it."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from elasticsearch import ApiError, TransportError
from elasticsearch.helpers import BulkIndexError, bulk, scan

from dagwright.api.fields import Json
from dagwright.api.names import ARCHIVE_PREFIX
from dagwright.archive.documents import DEFAULT_INDEX, MAPPINGS, Document
from dagwright.runner.kinds.elastic import client_for, root_cause
from dagwright.runner.kinds.support import Connection


class ArchiveError(Exception):
    pass


def _archive_error(error: Exception) -> ArchiveError:
    if isinstance(error, BulkIndexError):
        return ArchiveError(f"the archive refused a document: {next(iter(error.errors[0].values())).get('error')}")
    return ArchiveError(
        f"the archive cannot be used: {root_cause(error) if isinstance(error, TransportError) else error}"
    )


def _query_for(fields: Json) -> Json:
    present = [{"term": {name: value}} for name, value in fields.items() if value is not None]
    absent = [{"exists": {"field": name}} for name, value in fields.items() if value is None]
    return {"bool": {"filter": present, "must_not": absent}}


class Store:
    """Talks to the archive's Elasticsearch index.

    Its settings are the variables that start with ARCHIVE_PREFIX, named like the keys of an `elasticsearch` connection.
    """

    def __init__(self) -> None:
        keys = Connection("for the archive", ARCHIVE_PREFIX)
        self._client, self._index = client_for(keys), keys.get("index", DEFAULT_INDEX)
        self._prepared = False

    def write(self, documents: Iterable[Document]) -> None:
        """Stores the documents. An attempt's is merged, as it comes from its pod and its run in either order."""
        actions = (
            {"_op_type": "update", "_id": key, "doc": source, "doc_as_upsert": True}
            if source["type"] == "attempt"
            else {"_id": key, "_source": source}
            for key, source in documents
        )
        try:
            if not self._prepared:
                template = {"mappings": MAPPINGS}
                self._client.indices.put_index_template(
                    name=self._index, index_patterns=[self._index], template=template
                )
            bulk(
                self._client, actions, index=self._index, max_chunk_bytes=5 * 2**20, max_retries=3, initial_backoff=0.5
            )
            self._prepared = True
        except (ApiError, TransportError, BulkIndexError) as error:
            # The archive may come back as a new server that lacks the index template.
            self._prepared = False
            raise _archive_error(error) from None

    def find(self, **fields: Any) -> Iterator[Json]:
        """Yields the documents that have these field values. A field given as None must be absent."""
        try:
            for hit in scan(
                self._client, index=self._index, query={"query": _query_for(fields)}, ignore_unavailable=True
            ):
                yield hit["_source"]
        except (ApiError, TransportError) as error:
            raise _archive_error(error) from None

    def _first(self, count: int, order: tuple[str, str], fields: Json, **options: Any) -> list[Json]:
        sort = [{order[0]: {"order": order[1], "unmapped_type": "long"}}]
        try:
            found = self._client.search(
                index=self._index, query=_query_for(fields), sort=sort, size=count, ignore_unavailable=True, **options
            )
        except (ApiError, TransportError) as error:
            raise _archive_error(error) from None
        return [hit["_source"] for hit in found["hits"]["hits"]]

    def log(self, namespace: str, pod: str, last_chunks: int | None = None) -> Iterator[str]:
        fields, after = {"type": "log", "namespace": namespace, "pod": pod}, -1
        if last_chunks:
            yield from (each["log"] for each in reversed(self._first(last_chunks, ("chunk", "desc"), fields)))
            return
        while chunks := self._first(16, ("chunk", "asc"), fields, search_after=[after]):
            yield "".join(each["log"] for each in chunks)
            after = chunks[-1]["chunk"]

    def run(self, namespace: str, name: str) -> Json | None:
        """Returns the latest archived run with this name, or None."""
        found = self._first(1, ("@timestamp", "desc"), {"type": "run", "namespace": namespace, "run": name})
        return json.loads(found[0]["resource"]) if found else None

    def runs(self, namespace: str, pipeline: str, skip: int, count: int) -> list[Json]:
        """Returns a page of a pipeline's runs, newest first, leaving out the whole resource."""
        fields = {"type": "run", "namespace": namespace, "pipeline": pipeline}
        return self._first(count, ("@timestamp", "desc"), fields, from_=skip, source_excludes=["resource"])
