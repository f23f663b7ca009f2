"""The `http` kind makes a request."""

from collections.abc import Collection
from datetime import timedelta
from typing import Any, Literal

from pydantic import Field, model_validator

from dagwright.api.fields import PositiveDuration, TemplatedName, Text, Value, model_check
from dagwright.api.problems import FieldPath
from dagwright.kinds.base import ServiceKind


class Http(ServiceKind):
    url: str = Field("", description="A whole URL, or a path below the connection's. Values put in it are escaped.")
    connection: TemplatedName | None = Field(None, description="A Secret with a base URL, a login, or both.")
    method: Literal["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"] | None = Field(
        None, description="Unset, it is POST if there is a body, and GET if not."
    )
    headers: dict[str, Text] = Field({}, description="Request headers.")
    query: dict[str, Value] = Field({}, description="Query parameters. A list repeats its key.")
    body: Value = Field(None, description="Text is sent as it is, and anything else as JSON.")
    expect: list[int] = Field([], description="The statuses that count as success. Unset, any from 200 to 299.")
    timeout: PositiveDuration = Field(timedelta(minutes=1), description="How long the server may stay silent.")
    save_to: str | None = Field(None, description="A file in the workspace to write the reply to, whatever its size.")

    @model_validator(mode="before")
    @classmethod
    def _posts_a_template(cls, data: Any) -> Any:
        """A body that turns out to be null must not make the request a GET."""
        is_template = isinstance(data, dict) and isinstance(data.get("body"), str) and "{{" in data["body"]
        return data | {"method": data.get("method") or "POST"} if is_template else data

    @model_check
    def _has_somewhere_to_go(self) -> None:
        if self.connection is None and not self.url.lower().startswith(("http://", "https://", "{{")):
            raise ValueError("url must start with http:// or https://, unless a connection gives the server")

    module = "http"
    keeps_type = (("body",), ("query",))
    url_at = ("url",)
    can_output_a_file = True

    @property
    def may_give_much(self) -> bool:
        return not self.save_to and self.method != "HEAD"

    def takes_from_the_store(self, path: FieldPath) -> Collection[str]:
        return ("json", "bytes", "file") if path == ("body",) else super().takes_from_the_store(path)

    @property
    def names_a_workspace_file(self) -> bool:
        return bool(self.save_to)
