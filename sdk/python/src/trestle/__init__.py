"""The client for applications that call Trestle workflows."""

from ._blocking import Listing, Trestle
from ._client import AsyncTrestle
from ._errors import RunError, TrestleError
from ._listing import AsyncListing, Page
from ._types import (
    Answer,
    Artifact,
    Channel,
    ClientToken,
    Conversation,
    Event,
    Failure,
    Link,
    Question,
    Receipt,
    Run,
    RunStatus,
    Usage,
    Violation,
    Workflow,
)

__all__ = [
    "Answer",
    "Artifact",
    "AsyncListing",
    "AsyncTrestle",
    "Channel",
    "ClientToken",
    "Conversation",
    "Event",
    "Failure",
    "Link",
    "Listing",
    "Page",
    "Question",
    "Receipt",
    "Run",
    "RunError",
    "RunStatus",
    "Trestle",
    "TrestleError",
    "Usage",
    "Violation",
    "Workflow",
]
