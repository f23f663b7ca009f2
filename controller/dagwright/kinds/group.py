"""The `group` kind is a task whose body is a graph. `engine/task/groups.py` runs it."""

from pydantic import Field

from dagwright.api.fields import Fragment
from dagwright.kinds.base import Kind


class Group(Kind):
    # A CRD's schema cannot refer to itself, so these are parsed when the definition is compiled.
    tasks: list[Fragment] = Field(min_length=1, description="The group's tasks, written like those of the Pipeline.")
