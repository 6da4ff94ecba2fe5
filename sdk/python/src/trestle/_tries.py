import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from typing import TypedDict, TypeVar

from connectrpc.client import ResponseMetadata
from connectrpc.errors import ConnectError

from ._errors import TrestleError, from_connect
from ._token import Tokens

T = TypeVar("T")

_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 2.0
# A server that has hung must not hold a call for ever. This leaves time for the largest input on a slow link.
_LONGEST_TRY_MS = 300_000


@dataclass(frozen=True)
class Connection:
    """What all calls of one client share."""

    url: str
    tokens: Tokens
    retry_for: float


class CallOptions(TypedDict):
    headers: dict[str, str]
    timeout_ms: int


def _retry_after(metadata: ResponseMetadata) -> float:
    header = metadata.headers.get("retry-after") or metadata.trailers.get("retry-after") or "0"
    if header.isdecimal():
        return float(header)
    moment = parsedate_tz(header)
    return max(mktime_tz(moment) - time.time(), 0) if moment else 0


class Tries:
    """The tries of one call. It decides whether there is another, and when."""

    options: CallOptions
    """What the try under way is to send."""
    metadata: ResponseMetadata
    """Collects that try's headers, while it is entered."""
    has_failed = False
    """Whether any try has failed."""
    doubt: TrestleError | None = None
    """The failure of a try that may have taken effect all the same."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._token = ""
        self._has_renewed = False
        self._failing_since: float | None = None
        self._pause = _FIRST_PAUSE

    async def begin(self) -> None:
        self._token = await self._connection.tokens.get()
        self.options = {"headers": {"authorization": f"Bearer {self._token}"}, "timeout_ms": _LONGEST_TRY_MS}
        self.metadata = ResponseMetadata()

    def reached(self) -> None:
        """Notes that the server has answered, so that a long wait survives any number of breaks."""
        self._failing_since = None
        self._has_renewed = False

    async def failed(self, error: ConnectError) -> None:
        """Returns when it is time for another try, or raises what the caller should see."""
        if isinstance(error.__cause__, asyncio.CancelledError):
            raise error.__cause__ from None  # Connect hides it, but the task has been told to stop.
        failure = from_connect(error, self._connection.url)
        self.has_failed = True
        if failure.code == "UNAUTHORIZED" and self._connection.tokens.drop(self._token) and not self._has_renewed:
            self._has_renewed = True
            return
        if failure.code not in ("UNAVAILABLE", "RATE_LIMIT"):
            raise failure from None
        # The transport raises ConnectionError only for a connection that was never made.
        if failure.code == "UNAVAILABLE" and not isinstance(error.__cause__, ConnectionError):
            self.doubt = failure

        # The random part keeps the clients of a restarted server from all coming back at once.
        pause = _retry_after(self.metadata) + self._pause * random.uniform(0.5, 1)
        self._pause = min(self._pause * 2, _LONGEST_PAUSE)
        if self._failing_since is None:
            self._failing_since = time.monotonic()
        if time.monotonic() + pause - self._failing_since > self._connection.retry_for:
            raise failure from error.__cause__
        await asyncio.sleep(pause)

    async def run(self, send: Callable[["Tries"], Awaitable[T]]) -> T:
        """Calls `send` until it succeeds. If a repeat could do harm, `send` must heed `doubt`."""
        while True:
            await self.begin()
            try:
                with self.metadata:
                    return await send(self)
            except ConnectError as error:
                await self.failed(error)
