"""The blocking client, which runs the async one on a thread of its own.

Connect has a blocking transport too, but Ctrl-C does not interrupt it, and a run may take days.
"""

import asyncio
import functools
import os
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Generator, Iterator
from datetime import timedelta
from types import EllipsisType
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, Unpack

from ._client import AsyncTrestle
from ._listing import AsyncListing, Page
from ._types import NO_INPUT, In, Input, Out, Run, StartOptions, Workflow

P = ParamSpec("P")
T = TypeVar("T")

_loops: dict[int, asyncio.AbstractEventLoop] = {}


def _loop() -> asyncio.AbstractEventLoop:
    """The process's loop. A forked child has none of its parent's threads, so it starts another."""
    pid = os.getpid()
    if pid not in _loops:
        loop = asyncio.new_event_loop()
        if _loops.setdefault(pid, loop) is loop:
            threading.Thread(target=loop.run_forever, name="trestle", daemon=True).start()
        else:
            loop.close()
    return _loops[pid]


def _wait(coroutine: Coroutine[Any, Any, T]) -> T:
    future = asyncio.run_coroutine_threadsafe(coroutine, _loop())
    try:
        return future.result()
    finally:
        future.cancel()  # After an interrupt, this ends the call.


def _iterate(items: AsyncIterator[T]) -> Generator[T, None, None]:
    """If the reader leaves early, the loop closes `items` once this has let go of it."""

    async def step() -> list[T]:
        async for item in items:
            return [item]
        return []

    while found := _wait(step()):
        yield found[0]


class Listing(Generic[T]):
    """A list that is fetched as it is read. Use it in `for`, or call all() or page()."""

    def __init__(self, listing: AsyncListing[T]) -> None:
        self._listing = listing

    def page(self, page_token: str = "") -> Page[T]:
        """Fetches the first page, or the one that an earlier page's `next_page_token` names."""
        return _wait(self._listing.page(page_token))

    def all(self) -> list[T]:
        """Fetches every page."""
        return _wait(self._listing.all())

    def __iter__(self) -> Iterator[T]:
        return _iterate(aiter(self._listing))


def _adapt(method: Callable[..., Any], finish: Callable[[Any], Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def blocking(self: "Trestle", /, *args: Any, **kwargs: Any) -> Any:
        return finish(method(self._client, *args, **kwargs))

    return blocking


def _call(method: Callable[Concatenate[AsyncTrestle, P], Coroutine[Any, Any, T]]) -> "Callable[Concatenate[Trestle, P], T]":
    return _adapt(method, _wait)


def _list(method: Callable[Concatenate[AsyncTrestle, P], AsyncListing[T]]) -> "Callable[Concatenate[Trestle, P], Listing[T]]":
    return _adapt(method, Listing)


def _stream(
    method: Callable[Concatenate[AsyncTrestle, P], AsyncGenerator[T, None]],
) -> "Callable[Concatenate[Trestle, P], Generator[T, None, None]]":
    return _adapt(method, _iterate)


class Trestle:
    """A client of one server, with the arguments and methods of AsyncTrestle. Threads may share it."""

    def __init__(
        self,
        url: str | None = None,
        token: str | Callable[[], str] | EllipsisType = ...,
        *,
        retry_for: float | timedelta = 60,
        ca_file: str | os.PathLike[str] | None = None,
    ) -> None:
        self._client = AsyncTrestle(url, token, retry_for=retry_for, ca_file=ca_file)

    # These four are spelled out, as _call would lose the defaults of their type variables.

    def run(
        self,
        workflow: Workflow[In, Out] | str,
        input: Input[In] = NO_INPUT,
        *,
        timeout: float | timedelta | None = None,
        **options: Unpack[StartOptions],
    ) -> Out:
        """Runs a workflow and gives its output. It raises RunError if the run fails or is cancelled."""
        return _wait(self._client.run(workflow, input, timeout=timeout, **options))

    def start(self, workflow: Workflow[In, Out] | str, input: Input[In] = NO_INPUT, **options: Unpack[StartOptions]) -> Run[Out]:
        """Starts a run, and gives it as soon as it is stored."""
        return _wait(self._client.start(workflow, input, **options))

    def wait(self, run: Run[Out] | str, *, timeout: float | timedelta | None = None) -> Out:
        """Waits for a run to end, and gives its output or raises as run() does."""
        return _wait(self._client.wait(run, timeout=timeout))

    def get_run(self, run: Run[Out] | str) -> Run[Out]:
        """Reads a run as it stands, whether or not it has failed."""
        return _wait(self._client.get_run(run))

    list_runs = _list(AsyncTrestle.list_runs)
    cancel = _call(AsyncTrestle.cancel)
    events = _stream(AsyncTrestle.events)
    steer = _call(AsyncTrestle.steer)
    list_questions = _list(AsyncTrestle.list_questions)
    answer = _call(AsyncTrestle.answer)
    list_artifacts = _list(AsyncTrestle.list_artifacts)
    download_artifact = _call(AsyncTrestle.download_artifact)
    link_artifact = _call(AsyncTrestle.link_artifact)
    create_conversation = _call(AsyncTrestle.create_conversation)
    get_conversation = _call(AsyncTrestle.get_conversation)
    list_conversations = _list(AsyncTrestle.list_conversations)
    send = _call(AsyncTrestle.send)
    start_turn = _call(AsyncTrestle.start_turn)
    history = _list(AsyncTrestle.history)
    delete_conversation = _call(AsyncTrestle.delete_conversation)
    create_client_token = _call(AsyncTrestle.create_client_token)
