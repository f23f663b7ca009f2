"""The `elasticsearch` kind writes, deletes or searches documents."""

import re
from typing import Literal, Self

from pydantic import Field

from dagwright.api.fields import Fragment, Json, TemplatedName, Value, model_check
from dagwright.kinds.base import ServiceKind, is_list_or_template


class Elasticsearch(ServiceKind):
    connection: TemplatedName = Field(description="The Secret that says where the server is and how to log in.")
    action: Literal["upsert", "index", "create", "delete", "search"] = Field(
        "upsert",
        description="`upsert` sets the given fields and keeps the others, `index` replaces the document, and `create` "
        "leaves one that exists as it is.",
    )
    index: str = Field(description="The index, alias or data stream.")
    documents: Value = Field(None, description="A list of objects, or a template that gives one. Ids do for `delete`.")
    documents_file: str | None = Field(
        None, description="Instead, a file with one object a line: in the workspace, or an output."
    )
    id_field: str | None = Field(None, description="The field that holds a document's id. Unset, `_id`, or else `id`.")
    refresh: bool = Field(False, description="Make what was written searchable before the task ends.")
    query: Fragment | None = Field(None, description="For `search`: the query. Unset, every document matches.")
    sort: list[Value] = Field([], description="For `search`: the order.")
    limit: int | None = Field(None, ge=1, le=10_000, description="For `search`: only the first so many. Unset, all.")
    save_to: str | None = Field(None, description="For `search`: a file in the workspace to write the hits to.")

    @model_check
    def _fits_the_action(self) -> None:
        given = (self.documents is not None) + (self.documents_file is not None)
        if self.action == "search":
            if given:
                raise ValueError("search takes a query, not documents")
        elif self.query is not None or self.sort or self.limit or self.save_to:
            raise ValueError("query, sort, limit and saveTo need action: search")
        elif given != 1:
            raise ValueError("needs either documents or documentsFile")
        elif self.documents is not None and not is_list_or_template(self.documents):
            raise ValueError(
                "documents must be a list; the output of a bash or container task needs outputFormat: JSON"
            )

    module = "elastic"
    keeps_type = (("documents",), ("query",), ("sort",))

    _instance: str | None = None

    def for_instance(self, name: str) -> Self:
        """Returns a copy that knows which task of which run it is.

        Documents with no id get theirs from that name, so each attempt gives them the same ones.
        """
        copy = self.model_copy()
        copy._instance = name
        return copy

    def job(self) -> Json:
        job = super().job()
        job["fields"]["instance"] = self._instance
        return job

    @property
    def names_a_workspace_file(self) -> bool:
        return bool(
            self.save_to or (self.documents_file and not re.match(r"{{\s*(outputs|item)\b", self.documents_file))
        )

    @property
    def uses_the_workspace(self) -> bool:
        return bool(self.documents_file or self.save_to)

    @property
    def may_give_much(self) -> bool:
        return self.action == "search" and not self.save_to

    @property
    def sensor_reads(self) -> str | None:
        return "output" if self.action == "search" else None
