"""The `notify` kind sends a message."""

from pydantic import Field

from dagwright.api.fields import TemplatedName, Text
from dagwright.kinds.base import ServiceKind


class Notify(ServiceKind):
    connection: TemplatedName = Field(description="The Secret that says where the message goes.")
    title: Text = Field("", description="The subject or heading.")
    message: Text = Field(description="Plain text.")
    to: list[str] = Field([], description="For e-mail: the recipients, instead of the connection's.")

    module = "notify"
