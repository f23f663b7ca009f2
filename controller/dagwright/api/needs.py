"""Defines how a Pipeline names datasets, and what its runs need of them."""

import re
from datetime import timedelta
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, WithJsonSchema, model_validator

from dagwright.api.fields import Key, PositiveDuration, Spec, Status, is_object_name, parse_duration, value_check
from dagwright.api.timeline import NOTHING, Packed


def _check_name(name: str) -> None:
    if "{{" in name:
        raise ValueError("cannot be a template, as the lineage must be known before any run")
    if "://" in name or "/" in name:
        raise ValueError(f"{name!r:.80} must be a plain name such as orders; a Dataset's `uri` says where the data is")
    if not is_object_name(name):
        hint = f", as in {near}" if is_object_name(near := re.sub(r"[_ ]", "-", name.lower())) else ""
        raise ValueError(f"{name!r:.80} is not a dataset's name; use lower-case letters, digits, '-' and '.'{hint}")


def _check_own_name(name: str) -> None:
    if re.fullmatch(r"[-a-z0-9]+/[-.a-z0-9]+", name):
        raise ValueError(f"a task writes only the datasets of its own namespace; write {name.partition('/')[2]}")
    _check_name(name)


def _check_reference(reference: str) -> None:
    namespace, _, name = reference.partition("/")
    _check_name(name if name and re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", namespace) else reference)


def key_in(namespace: str, reference: str) -> Key:
    """Returns the dataset that a pipeline of this namespace means by `NAME` or `NAMESPACE/NAME`."""
    other, _, name = reference.rpartition("/")
    return other or namespace, name


def reference_from(namespace: str, key: Key) -> str:
    return key[1] if key[0] == namespace else "/".join(key)


def _offset(value: Any) -> timedelta:
    text = str(value).strip()
    length = parse_duration(text[text.startswith(("-", "+")) :])
    if length and not text.startswith(("-", "+")):
        raise ValueError(f"needs a sign; write -{text} for earlier data, or +{text} for later")
    if length % timedelta(seconds=1):
        raise ValueError("must be a whole number of seconds")
    return -length if text.startswith("-") else length


OwnDataset = Annotated[str, value_check(_check_own_name)]
DatasetReference = Annotated[str, value_check(_check_reference)]
Offset = Annotated[timedelta, BeforeValidator(_offset), WithJsonSchema({"x-kubernetes-int-or-string": True})]


class Need(Spec):
    dataset: DatasetReference = Field(description="Its name, or `NAMESPACE/NAME` for one that is shared.")
    offset: Offset = Field(timedelta(), description="Moves the interval that is needed: `-6h` is six hours earlier.")
    timeout: PositiveDuration | None = Field(None, description="A run fails if it has waited this long for it.")

    @model_validator(mode="before")
    @classmethod
    def _name_alone(cls, data: Any) -> Any:
        if not isinstance(data, str | dict):
            raise ValueError("must be a dataset's name, or a map such as {dataset: orders, offset: -6h}")
        return {"dataset": data} if isinstance(data, str) else data

    @property
    def seconds(self) -> int:
        return int(self.offset.total_seconds())


class Read(Status):
    dataset: str = Field(description="The dataset, as `needs` names it.")
    offset: int = Field(0, description="Its offset in seconds.")
    versions: Packed = Field(NOTHING, description="One more than each interval's version when it was read, packed.")


class Input(Read):
    tried: Packed = Field(NOTHING, description="The same for runs that have not succeeded, which get no second rerun.")
