"""Checks callers' arguments, and puts them as the API wants them."""

import base64
import dataclasses
import enum
import json
import re
from collections.abc import Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, TypeVar
from uuid import UUID

from protobuf import Enum
from protobuf.wkt import Duration, Timestamp

from ._errors import invalid
from ._types import Artifact, Conversation, Run, Workflow

E = TypeVar("E", bound=Enum)


def _simplified(value: Any) -> Any:
    """What stands for a value in JSON, as in a program where that has the same kind of value."""
    if isinstance(value, datetime) and value.utcoffset() is None:
        raise ValueError("a datetime has no time zone, so the workflow would read it in another")
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)  # The same in each process, so that a request ID may be sent again.
    if isinstance(value, bytes | bytearray | memoryview):
        return base64.b64encode(value).decode()
    if isinstance(value, Decimal | UUID):
        return str(value)
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, Mapping):
        return dict(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    raise TypeError(f"a {type(value).__name__} has no JSON form")


def json_of(what: str, value: object) -> str:
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_simplified)
    except (TypeError, ValueError, RecursionError) as error:
        hint = "use only plain data, such as dicts, lists, strings and numbers"
        raise invalid(f"{what} cannot be written as JSON: {error}", hint) from None
    # UTF-8 cannot hold half of a surrogate pair, and Python's escape for one is JSON's too.
    return text.encode(errors="backslashreplace").decode()


def id_of(thing: str | Run[Any] | Conversation | Artifact) -> str:
    found = getattr(thing, "id", thing)
    if not isinstance(found, str):
        raise invalid("the ID is missing", "give an ID, or an object that the client gave you")
    return found


def optional_id(name: str, value: str | None) -> str:
    """Refuses an empty ID, which the API would take for none."""
    if value is not None and not (isinstance(value, str) and value.strip()):
        raise invalid(f"{name} must be a string that is not blank", "give an ID, or leave it out")
    return value or ""


def slug_of(workflow: str | Workflow[Any, Any]) -> str:
    return workflow.slug if isinstance(workflow, Workflow) else workflow


def seconds_of(duration: float | timedelta) -> float:
    return duration.total_seconds() if isinstance(duration, timedelta) else duration


def lifetime_of(duration: float | timedelta | None) -> Duration | None:
    return None if duration is None else Duration.from_seconds(seconds_of(duration))


def timestamp_of(moment: datetime | None) -> Timestamp | None:
    return None if moment is None else Timestamp.from_datetime(moment.astimezone())


def member_of(what: str, cls: type[E], name: str) -> E:
    """An enum's value, from the name that plain() gives it."""
    members = {member.name.lower(): member for member in cls if member != 0}
    if name not in members:
        raise invalid(f'there is no {what} "{name}"', f"use one of {', '.join(members)}")
    return members[name]


def address_of(url: str) -> str:
    """The server's address, without a slash at its end."""
    if not re.fullmatch(r"https?://[^\s/?#@]+(/[^\s?#]*)?", url.strip(), re.IGNORECASE):
        hint = "give one such as http://127.0.0.1:7420 as `url`, or set TRESTLE_URL"
        raise invalid("the server's URL is missing, or is not a plain http or https one", hint)
    return url.strip().rstrip("/")
