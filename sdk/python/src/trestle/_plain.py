"""Turns the API's messages into plain values. It goes by their descriptors, so a new event needs no code here."""

import dataclasses
import json
from typing import Any, TypeVar

from protobuf import Enum, Message, Oneof
from protobuf.wkt import Duration, Timestamp

from ._types import Failure, Usage, Violation

T = TypeVar("T")

# Any other message within another becomes a dict.
_NESTED: dict[str, type] = {"trestle.api.v1.Error": Failure, "trestle.api.v1.Usage": Usage, "trestle.api.v1.Violation": Violation}


def plain(cls: type[T], message: Message[Any] | None) -> T:
    """Makes a dataclass from those of the message's fields that it has."""
    members = _members(message) if message is not None else {}
    wanted: Any = cls
    return cls(**{field.name: members.get(field.name) for field in dataclasses.fields(wanted)})


def _members(message: Message[Any]) -> dict[str, Any]:
    """A field such as input_json becomes `input`, parsed. The member of a oneof that is set becomes `type` and `data`."""
    members: dict[str, Any] = {}
    for member in message.desc().members:
        name, value = member.name, getattr(message, member.local_name)
        if isinstance(value, Oneof):
            members.update(type=value.field, data=_value(value.value))
        elif name.endswith("_json") and name != "partial_json":
            members[name.removesuffix("_json")] = _parse(value)
        else:
            members["conversation_id" if name == "session_id" else name] = _value(value)
    return members


def _value(value: Any) -> Any:
    match value:
        case Timestamp():
            return value.to_datetime()
        case Duration():
            return value.to_timedelta()
        case Enum():
            return next((known.local_name.lower() for known in value.desc().values if known.number == value), "unknown")
        case Message():
            cls = _NESTED.get(value.desc().type_name)
            return plain(cls, value) if cls else _members(value)
        case list():
            return [_value(item) for item in value]
    return value


def _parse(text: str) -> Any:
    try:
        return json.loads(text) if text else None
    except json.JSONDecodeError:
        return text  # A model may write a tool's arguments wrongly.
