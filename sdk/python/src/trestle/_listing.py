from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Page(Generic[T]):
    """One page of a list. Only an empty `next_page_token` marks the last."""

    items: list[T]
    next_page_token: str


class AsyncListing(Generic[T]):
    """A list that is fetched as it is read. Use it in `async for`, or call all() or page()."""

    def __init__(self, fetch: Callable[[str], Awaitable[Page[T]]]) -> None:
        self._fetch = fetch

    async def page(self, page_token: str = "") -> Page[T]:
        """Fetches the first page, or the one that an earlier page's `next_page_token` names."""
        return await self._fetch(page_token)

    async def all(self) -> list[T]:
        """Fetches every page."""
        return [item async for item in self]

    async def __aiter__(self) -> AsyncIterator[T]:
        page_token = ""
        while True:
            page = await self.page(page_token)
            for item in page.items:
                yield item
            page_token = page.next_page_token
            if not page_token:
                return
