"""Defines what the store and its clients agree on: its keys, the passes that open it, and a stored run."""

import base64
import hmac
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, Self

from pydantic import Field

from dagwright.api.fields import Json, Status

FORMAT = 1


class StorePassSpec(Status):
    """Lets whoever can read it read what the store has of this namespace. Only the store writes it."""

    proxy: str = Field(description="The path at which the API server passes requests on to the store.")
    token: str = Field(description="What to send in the header `Dagwright-Pass`.")
    expires_at: datetime = Field(description="When the token stops working. The store renews it well before.")


class Grant(Status):
    """Says what the holder of a pass may do. The controller and the store sign it with a key that they share."""

    role: Literal["archiver", "viewer", "task", "administrator"]
    # A viewer's pass names the namespace by its UID, and expires.
    namespace_uid: str | None = None
    expires_at: datetime | None = None
    # A task's pass shows in its pod's spec, so it counts only together with a token of that very pod.
    namespace: str | None = None
    pod: str | None = None
    # Each is a key, and covers all keys below it.
    reads: list[str] = Field([])
    writes: list[str] = Field([])

    def signed(self, key: bytes) -> str:
        claims = base64.urlsafe_b64encode(self.model_dump_json(by_alias=True, exclude_defaults=True).encode())
        return f"{claims.decode()}.{hmac.digest(key, claims, 'sha256').hex()}"

    @classmethod
    def verified(cls, token: str, key: bytes) -> Self | None:
        claims, _, signature = token.encode(errors="replace").partition(b".")
        if not hmac.compare_digest(signature, hmac.digest(key, claims, "sha256").hex().encode()):
            return None
        return cls.model_validate_json(base64.urlsafe_b64decode(claims))


@dataclass(frozen=True)
class Access:
    """Holds what the store puts in its Secret, for the controller and for its own other replicas."""

    # Pods and the controller reach the store at this HOST:PORT.
    address: str
    certificate: str
    private_key: str
    signing_key: bytes

    @classmethod
    def of_secret(cls, secret: Json | None) -> Self | None:
        """Returns None until the store has started for the first time, and if the keys have been spoilt."""
        data = {key: base64.b64decode(value) for key, value in ((secret or {}).get("data") or {}).items()}
        if not data.keys() >= {"address", "tls.crt", "tls.key", "signing.key"}:
            return None
        address, certificate, key = (data[name].decode(errors="replace") for name in ("address", "tls.crt", "tls.key"))
        return cls(address, certificate, key, data["signing.key"]) if len(data["signing.key"]) >= 32 else None

    def secret_data(self) -> dict[str, str]:
        texts = {"address": self.address, "tls.crt": self.certificate, "tls.key": self.private_key}
        data = {key: text.encode() for key, text in texts.items()} | {"signing.key": self.signing_key}
        return {key: base64.b64encode(value).decode() for key, value in data.items()}


class StoredRun(Status):
    """A finished run, with all that is needed to show it once it is gone from the cluster."""

    run: Json
    # This has the data of the ConfigMaps that the run refers to, by name: its definition and its outputs.
    config_maps: dict[str, dict[str, str]] = Field({})
    # This is the Pipeline's `history.keep`, counted from the run's end.
    keep_seconds: int


def proxy_path(namespace: str, service: str) -> str:
    """Returns the path at which the API server passes requests on to the store."""
    return f"/api/v1/namespaces/{namespace}/services/https:{service}:https/proxy"


def run_key(run_uid: str) -> str:
    """Returns the key below which all data of a run lies. It is removed together with the stored run."""
    return f"runs/{run_uid}"


def outputs_key(run_uid: str, pod: str = "") -> str:
    """Returns the key below which the outputs of a run lie, or those of one of its attempts."""
    return f"{run_key(run_uid)}/outputs/{pod}".rstrip("/")
