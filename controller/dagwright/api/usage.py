"""Defines what attempts have used, and what a pipeline remembers of that."""

from pydantic import Field

from dagwright.api.fields import Status


class Usage(Status):
    attempts: int = Field(1, description="How many attempts this covers. Times are their sum, and sizes their largest.")
    seconds: float = Field(0, description="How long the work took.")
    start_seconds: float = Field(0, description="The longest time from asking for a pod until it was ready for work.")
    cpu_seconds: float | None = Field(None, description="The CPU time. It is unset where no runner could see it.")
    peak_memory: int | None = Field(None, description="The most bytes in use at once, without the cache of files.")
    cpu_request: float = Field(0, description="The CPUs that the task's container requested.")
    memory_request: int = Field(0, description="The bytes that it requested.")
    memory_limit: int = Field(0, description="Its limit in bytes.")
    kills: int = Field(0, description="How many of the attempts ran out of memory.")
    killed_at: int = Field(0, description="The most bytes that one of those had, if that is known.")


class PastTask(Status):
    seconds: float | None = Field(None, description="How long it worked when it last succeeded.")
    start_seconds: float = Field(0, description="How long its pod took to start.")
    memory: int | None = Field(None, description="The bytes that it succeeded with, if `onOutOfMemory` raised them.")
    raised_from: str | None = Field(None, description="A digest of the `resources` that those were raised from.")
