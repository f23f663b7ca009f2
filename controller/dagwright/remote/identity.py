"""Asks the API server who the caller is, and what they may do."""

from dagwright.api.fields import Json
from dagwright.kube.client import ACCESS_REVIEWS, SELF_REVIEWS, ApiError, Client, Resource


async def user_of(client: Client) -> str | None:
    """Returns None if the server will not say, as for someone who is anonymous."""
    try:
        return str((await client.create(SELF_REVIEWS, "", {}))["status"]["userInfo"]["username"])
    except ApiError as error:
        if error.code != 403:
            raise
        return None


async def is_allowed(client: Client, verb: str, resource: Resource, namespace: str | None, **more: str) -> bool:
    """`more` can have a `name` and a `subresource`."""
    group = resource.api_version.rpartition("/")[0]
    asked = {"verb": verb, "group": group, "resource": resource.plural, "namespace": namespace or ""} | more
    return bool((await client.create(ACCESS_REVIEWS, "", {"spec": {"resourceAttributes": asked}}))["status"]["allowed"])


async def signature(client: Client, comment: str | None) -> Json:
    """Returns the fields that say who does something, and why."""
    return {field: text for field, text in (("by", await user_of(client)), ("comment", comment)) if text}
