"""Writes to the archive and reads from it."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from elasticsearch.helpers import BulkIndexError, bulk

from dagwright.api.fields import Json
from dagwright.api.names import ARCHIVE_PREFIX
from dagwright.archive.documents import DEFAULT_INDEX, MAPPINGS, Document
from dagwright.runner.kinds.elastic_client import all_hits, client_for, errors_by_cause, first_hits, reason_in
from dagwright.runner.kinds.support import Connection
from dagwright.runner.protocol import TaskError


class ArchiveError(Exception):
    pass


def _query_for(fields: Json) -> Json:
    present = [{"term": {name: value}} for name, value in fields.items() if value is not None]
    absent = [{"exists": {"field": name}} for name, value in fields.items() if value is None]
    return {"bool": {"filter": present, "must_not": absent}}


class ArchiveIndex:
    """Talks to the archive's Elasticsearch index.

    Its settings are the variables that start with ARCHIVE_PREFIX, named like the keys of an `elasticsearch` connection.
    """

    def __init__(self) -> None:
        self._keys = Connection("for the archive", ARCHIVE_PREFIX)
        self._client, self._index = client_for(self._keys), self._keys.get("index", DEFAULT_INDEX)
        self._prepared = False

    @contextmanager
    def _as_archive_errors(self) -> Iterator[None]:
        try:
            with errors_by_cause(self._keys, "its server"):
                yield
        except BulkIndexError as error:
            [item] = error.errors[0].values()
            reason = self._keys.excerpt(reason_in(item.get("error")))
            raise ArchiveError(f"the archive refused a document: {reason}") from None
        except TaskError as error:
            raise ArchiveError(f"the archive cannot be used: {error}") from None

    def write(self, documents: Iterable[Document]) -> None:
        """Stores the documents. An attempt's is merged, as it comes from its pod and its run in either order."""
        actions = (
            {"_op_type": "update", "_id": key, "doc": source, "doc_as_upsert": True}
            if source["type"] == "attempt"
            else {"_id": key, "_source": source}
            for key, source in documents
        )
        # After a failure the archive may come back as a new server that lacks the index template.
        was_prepared, self._prepared = self._prepared, False
        with self._as_archive_errors():
            if not was_prepared:
                template = {"mappings": MAPPINGS}
                self._client.indices.put_index_template(
                    name=self._index, index_patterns=[self._index], template=template
                )
            bulk(
                self._client, actions, index=self._index, max_chunk_bytes=5 * 2**20, max_retries=3, initial_backoff=0.5
            )
        self._prepared = True

    def get(self, ids: list[str]) -> list[Json | None]:
        """Returns each document as it was last written, or None if there is none."""
        with self._as_archive_errors():
            found = self._client.mget(index=self._index, ids=ids)["docs"] if ids else []
        for error in (each["error"] for each in found if "error" in each):
            if error.get("type") != "index_not_found_exception":
                raise ArchiveError(f"the archive cannot read a document: {self._keys.excerpt(reason_in(error))}")
            # It may be a new server, which lacks the index template.
            self._prepared = False
        return [each.get("_source") for each in found]

    def find(self, **fields: Any) -> Iterator[Json]:
        """Yields the documents that have these field values. A field given as None must be absent."""
        with self._as_archive_errors():
            for hit in all_hits(self._client, index=self._index, query=_query_for(fields), ignore_unavailable=True):
                yield hit["_source"]

    def _first(self, count: int, order: tuple[str, str], fields: Json, **options: Any) -> list[Json]:
        sort = [{order[0]: {"order": order[1], "unmapped_type": "long"}}]
        search = {"index": self._index, "query": _query_for(fields), "sort": sort, "size": count, **options}
        with self._as_archive_errors():
            return [hit["_source"] for hit in first_hits(self._client, ignore_unavailable=True, **search)]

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
