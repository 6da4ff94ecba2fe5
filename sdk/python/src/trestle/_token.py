import asyncio
import inspect
import re
from collections.abc import Awaitable, Callable

from ._errors import invalid

TokenSource = str | Callable[[], str | Awaitable[str]]


def _checked(token: object) -> str:
    if isinstance(token, str) and re.fullmatch(r"[!-~]+", token.strip()):
        return token.strip()
    hint = "give an API key or a client token as `token`, or set TRESTLE_TOKEN"
    raise invalid("the token is missing, or is not one word of text", hint)


class Tokens:
    """Keeps the token in use. Calls that need a new one at the same time share it."""

    def __init__(self, source: TokenSource) -> None:
        self._source = source if callable(source) else _checked(source)
        self._current: str | None = None
        self._lock = asyncio.Lock()

    async def get(self) -> str:
        if isinstance(self._source, str):
            return self._source
        async with self._lock:
            if self._current is None:
                # A plain function may block, or call the blocking client, so it must not run on the loop.
                token = await asyncio.to_thread(self._source)
                self._current = _checked(await token if inspect.isawaitable(token) else token)
            return self._current

    def drop(self, refused: str) -> bool:
        """Forgets a token that the server refused. It returns whether another can be had."""
        if self._current == refused:
            self._current = None
        return callable(self._source)
