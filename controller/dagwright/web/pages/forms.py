"""Has what the forms share. Every change goes through one, which shows what would happen and is not live.

A form carries its own id in `once`, and in `basis` a digest of what it showed.
"""

import secrets
from typing import Any

from aiohttp import web

from dagwright.web.visit import Visit

# This marks a form that comes back after a login, as it was not let through before.
UNSENT = "unsent"


async def fields_of(request: web.Request) -> dict[str, str]:
    given = await request.post() if request.method == "POST" else request.query
    # A browser sends each line break of a text area as two characters.
    return {key: str(value).replace("\r\n", "\n") for key, value in given.items()}


class Form:
    def __init__(self, visit: Visit, fields: dict[str, str]) -> None:
        self._visit, self.fields = visit, fields
        self.is_sent, self.was_unsent = visit.request.method == "POST", UNSENT in fields
        # A link or a reload gives a new form, and with it a new id.
        self.once = (fields.get("once") if self.is_sent or self.was_unsent else None) or secrets.token_hex(8)
        self.comment = fields.get("comment", "").strip() or None
        # These are by the name of the field. What is about none of them has the empty name.
        self.faults: dict[str, str] = {}

    @classmethod
    async def of(cls, visit: Visit, right: str) -> "Form":
        await visit.require(right)
        return cls(visit, await fields_of(visit.request))

    def has_shown(self, basis: str) -> bool:
        return self.fields.get("basis", basis) == basis

    def start_again(self, why: str) -> None:
        """Gives the form a new id, so that it can be sent as something new."""
        self.faults[""], self.once = why, secrets.token_hex(8)

    async def page(self, template: str, **values: Any) -> web.Response:
        self._visit.watches.clear()
        return await self._visit.page(template, http_status=400 if self.faults else 200, form=self, **values)
