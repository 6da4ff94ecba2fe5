import asyncio
import contextlib
import dataclasses
import json
import os
import re
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from types import EllipsisType
from typing import Any, Literal, TypeVar, Unpack, cast

from connectrpc.errors import ConnectError
from protobuf import Oneof

from ._arguments import address_of, id_of, json_of, lifetime_of, member_of, optional_id, seconds_of, slug_of, timestamp_of
from ._errors import RunError, TrestleError, invalid, outcome_unknown, was_refused
from ._gen.trestle.artifact.v1 import artifact_pb
from ._gen.trestle.runner.v1 import client_pb, event_pb, gate_pb, run_pb, session_pb, status_pb, steer_pb
from ._listing import AsyncListing, Page
from ._plain import plain
from ._services import Services, services
from ._token import Tokens, TokenSource
from ._tries import Connection, Tries
from ._types import (
    NO_INPUT,
    Answer,
    Artifact,
    Channel,
    ClientToken,
    Conversation,
    Event,
    In,
    Input,
    Link,
    Out,
    Question,
    Receipt,
    Run,
    RunStatus,
    StartOptions,
    Workflow,
)

T = TypeVar("T")


class AsyncTrestle:
    """A client of one server, for asyncio. Clients share their connections, so there is nothing to close."""

    def __init__(
        self,
        url: str | None = None,
        token: TokenSource | EllipsisType = ...,
        *,
        retry_for: float | timedelta = 60,
        ca_file: str | os.PathLike[str] | None = None,
    ) -> None:
        """The defaults are TRESTLE_URL, TRESTLE_TOKEN and TRESTLE_CA_FILE.

        A function as `token` is called at first, and again when its token is refused.
        `retry_for` is how many seconds a call keeps trying while the server is away or busy.
        """
        url = address_of(os.environ.get("TRESTLE_URL", "") if url is None else url)
        # A client token that is None by mistake must not be made up for with the back end's own key.
        tokens = Tokens(os.environ.get("TRESTLE_TOKEN", "") if token is ... else token)
        self._connection = Connection(url, tokens, seconds_of(retry_for))
        ca_file = ca_file or os.environ.get("TRESTLE_CA_FILE")
        self._ca_cert = Path(ca_file).read_bytes() if ca_file else None

    @property
    def _api(self) -> Services:
        return services(self._connection.url, self._ca_cert)

    async def run(
        self,
        workflow: Workflow[In, Out] | str,
        input: Input[In] = NO_INPUT,
        *,
        timeout: float | timedelta | None = None,
        **options: Unpack[StartOptions],
    ) -> Out:
        """Runs a workflow and gives its output. It raises RunError if the run fails or is cancelled."""
        deadline = _deadline(timeout)
        with _request_id(options.get("request_id")) as options["request_id"]:
            async with _waiting_for(None, deadline):
                run = await self.start(workflow, input, **options)
        async with _waiting_for(run.id, deadline):
            return await self.wait(run)

    async def start(
        self,
        workflow: Workflow[In, Out] | str,
        input: Input[In] = NO_INPUT,
        *,
        environment: str = "",
        version: int = 0,
        tags: Mapping[str, str] | None = None,
        priority: int = 0,
        request_id: str | None = None,
        model_script: str = "",
    ) -> Run[Out]:
        """Starts a run, and gives it as soon as it is stored. The same `request_id` again gives the first run."""
        with _request_id(request_id) as sent_id:
            request = run_pb.StartRunRequest(
                workflow=slug_of(workflow),
                input_json="" if input is None else json_of("the input", input),
                environment=environment,
                workflow_version=version,
                tags=dict(tags or {}),
                priority=priority,
                request_id=sent_id,
                model_script=model_script,
            )
            return plain(Run, (await self._call(self._api.runs.start_run, request)).run)

    async def wait(self, run: Run[Out] | str, *, timeout: float | timedelta | None = None) -> Out:
        """Waits for a run to end, and gives its output or raises as run() does. After a timeout the run goes on."""
        run_id = id_of(run)

        async def send(tries: Tries) -> Run[Any]:
            # A wait that breaks looks like a server that is away. A call that does not wait tells them apart.
            if tries.has_failed:
                now = await self._read_run(run_id, tries)
                if now.status in ("completed", "failed", "cancelled"):
                    return now
                tries.reached()
            return await self._read_run(run_id, tries, wait=True)

        async with _waiting_for(run_id, _deadline(timeout)):
            ended = await self._try(send)
        if ended.status != "completed":
            raise RunError(ended)
        return cast(Out, ended.output)

    async def get_run(self, run: Run[Out] | str) -> Run[Out]:
        """Reads a run as it stands, whether or not it has failed."""
        return await self._try(lambda tries: self._read_run(id_of(run), tries))

    def list_runs(
        self,
        *,
        workflow: Workflow[Any, Any] | str = "",
        status: RunStatus | None = None,
        environment: str = "",
        tags: Mapping[str, str] | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        error_code: str = "",
        open: bool = False,
        retryable: bool = False,
        parent_run_id: str | None = None,
        conversation_id: str | None = None,
        page_size: int = 0,
    ) -> AsyncListing[Run[Any]]:
        """Lists runs, newest first, without their input and output."""
        request = run_pb.ListRunsRequest(
            workflow=slug_of(workflow),
            status=member_of("status", status_pb.RunStatus, status) if status else status_pb.RunStatus.UNSPECIFIED,
            environment=environment,
            tags=dict(tags or {}),
            since=timestamp_of(since),
            until=timestamp_of(until),
            error_code=error_code,
            open=open,
            retryable=retryable,
            parent_run_id=optional_id("parent_run_id", parent_run_id),
            session_id=optional_id("conversation_id", conversation_id),
            page_size=page_size,
        )
        return self._list(self._api.runs.list_runs, request, Run, lambda page: page.runs)

    async def cancel(self, run: Run[Any] | str) -> Run[Any]:
        """Tells a run to stop, and gives it as cancelling or cancelled."""
        request = run_pb.CancelRunRequest(id=id_of(run))

        async def send(tries: Tries) -> Run[Any]:
            # A second cancel would end a parked run without its clean-up.
            if tries.doubt:
                now = await self._read_run(request.id, tries)
                if now.status in ("cancelling", "cancelled"):
                    return now
            return plain(Run, (await self._api.runs.cancel_run(request, **tries.options)).run)

        return await self._try(send)

    async def events(
        self,
        run: Run[Any] | str,
        *,
        after: int = 0,
        channels: Sequence[Channel] = (),
        follow: bool = True,
        timeout: float | timedelta | None = None,
    ) -> AsyncGenerator[Event, None]:
        """Gives a run's events in order until it ends. After a break it goes on with no gap or repeat."""
        wanted = [member_of("channel", event_pb.Channel, name) for name in channels]
        request = run_pb.StreamEventsRequest(run_id=id_of(run), after_cursor=after, channels=wanted)
        deadline = _deadline(timeout)
        async with contextlib.aclosing(self._batches(request, follow)) as batches:
            while True:
                async with _waiting_for(request.run_id, deadline):
                    batch = await anext(batches, None)
                if batch is None:
                    return
                for event in batch:
                    if event.kind is not None:  # Otherwise its kind is newer than this client.
                        yield plain(Event, event)

    async def _batches(self, request: run_pb.StreamEventsRequest, follow: bool) -> AsyncGenerator[list[event_pb.Event], None]:
        tries = Tries(self._connection)
        while True:
            await tries.begin()
            try:
                # After a break it first catches up, which shows that the server is back even if the run is silent.
                for follows in (False, True) if follow and tries.has_failed else (follow,):
                    request.follow = follows
                    stream = self._api.runs.stream_events(request, headers=tries.options["headers"])
                    async with contextlib.aclosing(cast(AsyncGenerator[run_pb.StreamEventsResponse, None], stream)):
                        while True:
                            with tries.metadata:
                                response = await anext(stream, None)
                            tries.reached()
                            if response is None:
                                break
                            request.after_cursor = max((e.cursor for e in response.events), default=request.after_cursor)
                            yield response.events
                return
            except ConnectError as error:
                await tries.failed(error)

    async def steer(self, run: Run[Any] | str, text: str, *, agent: str = "", request_id: str | None = None) -> Receipt:
        """Gives a message to an agent that is at work. It reads it before its next model call."""
        with _request_id(request_id) as sent_id:
            request = steer_pb.SteerRunRequest(run_id=id_of(run), text=text, agent=agent, request_id=sent_id)
            return plain(Receipt, await self._call(self._api.steering.steer_run, request))

    def list_questions(self, *, run_id: str | None = None) -> AsyncListing[Question]:
        """Lists the open questions, oldest first: all of them, or those of one run and its children."""
        request = gate_pb.ListGatesRequest(run_id=optional_id("run_id", run_id))
        return self._list(self._api.gates.list_gates, request, Question, lambda page: _questions_in(page.gates))

    async def answer(self, question: Question | tuple[str, str], answer: str | Sequence[str]) -> Answer:
        """Answers with text or an option, or with a list for a multiselect. It gives what the program gets.

        In place of a question, give its run's ID and its own.
        """
        run_id, gate_id = (question.run_id, question.id) if isinstance(question, Question) else question
        # The API also takes a key, but a repeat could then answer the next question with that key.
        if not re.fullmatch(r"[0-9A-Z]{26}", gate_id):
            raise invalid("the question has no valid id", "give one from list_questions(), or its run_id and id")
        if not isinstance(answer, Sequence) or not all(isinstance(value, str) for value in answer):
            hint = "give the text, or the options as the question has them"
            raise invalid("an answer must be a string or a list of strings", hint)
        request = gate_pb.AnswerGateRequest(run_id=run_id, key=gate_id)
        if isinstance(answer, str):
            request.value = answer
        else:
            request.values = list(answer)

        async def send(tries: Tries) -> str:
            try:
                return (await self._api.gates.answer_gate(request, **tries.options)).answer_json
            except ConnectError as conflict:
                if not (tries.doubt and was_refused(conflict, "CONFLICT")):
                    raise
                # The answer that won may be this one, from the try whose reply was lost.
                stored = await self._read_answer(run_id, gate_id, tries)
                if not (stored and _is_same_answer(answer, json.loads(stored))):
                    raise
                return stored

        return cast(Answer, json.loads(await self._try(send)))

    def list_artifacts(
        self, *, run_id: str | None = None, workflow: Workflow[Any, Any] | str = "", name: str = "", page_size: int = 0
    ) -> AsyncListing[Artifact]:
        """Lists the files that runs have published, newest first."""
        request = artifact_pb.ListArtifactsRequest(
            run_id=optional_id("run_id", run_id), workflow=slug_of(workflow), name=name, page_size=page_size
        )
        return self._list(self._api.artifacts.list_artifacts, request, Artifact, lambda page: page.artifacts)

    async def download_artifact(self, artifact: Artifact | str) -> bytes:
        """Fetches all of an artifact's bytes."""
        request = artifact_pb.DownloadArtifactRequest(id=id_of(artifact))

        async def send(tries: Tries) -> bytes:
            parts = self._api.artifacts.download_artifact(request, headers=tries.options["headers"])
            return b"".join([part.chunk async for part in parts])

        return await self._try(send)

    async def link_artifact(self, artifact: Artifact | str, *, expires_in: float | timedelta | None = None) -> Link:
        """Makes a link to an artifact that needs no token."""
        request = artifact_pb.GetArtifactRequest(id=id_of(artifact), link_lifetime=lifetime_of(expires_in))
        link = (await self._call(self._api.artifacts.get_artifact, request)).link or artifact_pb.Link()
        return dataclasses.replace(plain(Link, link), url=self._connection.url + link.path)

    async def create_conversation(
        self, workflow: Workflow[Any, Any] | str, *, environment: str = "", version: int = 0, info: object = None
    ) -> Conversation:
        """Begins a conversation with a declarative workflow. Its hooks and tools get `info`."""
        info_json = "" if info is None else json_of("the info", info)
        request = session_pb.CreateSessionRequest(
            workflow=slug_of(workflow), environment=environment, workflow_version=version, info_json=info_json
        )

        async def send(tries: Tries) -> Conversation:
            if tries.doubt:
                hint = "create another; at worst an empty one is left over"
                raise outcome_unknown("whether the conversation was created", hint, tries.doubt)
            return plain(Conversation, (await self._api.sessions.create_session(request, **tries.options)).session)

        return await self._try(send)

    async def get_conversation(self, conversation: Conversation | str) -> Conversation:
        """Reads a conversation, with the questions that its open turn asks."""
        response = await self._call(self._api.sessions.get_session, session_pb.GetSessionRequest(id=id_of(conversation)))
        questions = [plain(Question, gate) for gate in _questions_in(response.pending)]
        return dataclasses.replace(plain(Conversation, response.session), questions=questions)

    def list_conversations(self, *, workflow: Workflow[Any, Any] | str = "", page_size: int = 0) -> AsyncListing[Conversation]:
        """Lists conversations, newest first, without their info."""
        request = session_pb.ListSessionsRequest(workflow=slug_of(workflow), page_size=page_size)
        return self._list(self._api.sessions.list_sessions, request, Conversation, lambda page: page.sessions)

    async def send(
        self,
        conversation: Conversation | str,
        message: object,
        *,
        request_id: str | None = None,
        model_script: str = "",
        timeout: float | timedelta | None = None,
    ) -> Any:
        """Sends text or any other value to a conversation, and gives the reply or raises as run() does."""
        deadline = _deadline(timeout)
        with _request_id(request_id) as sent_id:
            async with _waiting_for(None, deadline):
                turn = await self.start_turn(conversation, message, request_id=sent_id, model_script=model_script)
        async with _waiting_for(turn.id, deadline):
            return await self.wait(turn)

    async def start_turn(
        self, conversation: Conversation | str, message: object, *, request_id: str | None = None, model_script: str = ""
    ) -> Run[Any]:
        """Is send(), but gives the turn's run as soon as it is stored."""
        with _request_id(request_id) as sent_id:
            request = session_pb.SendMessageRequest(session_id=id_of(conversation), request_id=sent_id, model_script=model_script)
            if isinstance(message, str):
                request.body = Oneof[Literal["text"], str]("text", message)
            else:
                request.body = Oneof[Literal["value_json"], str]("value_json", json_of("the message", message))
            return plain(Run, (await self._call(self._api.sessions.send_message, request)).run)

    def history(self, conversation: Conversation | str, *, page_size: int = 0) -> AsyncListing[Run[Any]]:
        """Lists a conversation's turns, oldest first. A turn's input is the message, and its output the reply."""
        request = session_pb.ListTurnsRequest(session_id=id_of(conversation), page_size=page_size)
        return self._list(self._api.sessions.list_turns, request, Run, lambda page: page.turns)

    async def delete_conversation(self, conversation: Conversation | str) -> None:
        """Deletes a conversation's history, state and files. Its runs stay."""
        request = session_pb.DeleteSessionRequest(id=id_of(conversation))

        async def send(tries: Tries) -> None:
            try:
                await self._api.sessions.delete_session(request, **tries.options)
            except ConnectError as error:
                if not (tries.doubt and was_refused(error, "NOT_FOUND")):
                    raise

        await self._try(send)

    async def create_client_token(
        self,
        *,
        run_id: str | None = None,
        conversation_id: str | None = None,
        expires_in: float | timedelta | None = None,
        show_tools: bool = False,
    ) -> ClientToken:
        """Mints a short-lived token for one run or one conversation, to hand to a browser."""
        request = client_pb.CreateClientTokenRequest(ttl=lifetime_of(expires_in), show_tools=show_tools)
        if run_id is not None and conversation_id is None:
            request.scope = Oneof[Literal["run_id"], str]("run_id", run_id)
        elif conversation_id is not None and run_id is None:
            request.scope = Oneof[Literal["session_id"], str]("session_id", conversation_id)
        else:
            raise invalid("a client token is for one run or one conversation", "give either run_id or conversation_id")
        return plain(ClientToken, await self._call(self._api.clients.create_client_token, request))

    async def _read_run(self, run_id: str, tries: Tries, wait: bool = False) -> Run[Any]:
        return plain(Run, (await self._api.runs.get_run(run_pb.GetRunRequest(id=run_id, wait=wait), **tries.options)).run)

    async def _read_answer(self, run_id: str, gate_id: str, tries: Tries) -> str:
        try:
            request = gate_pb.GetAnswerRequest(run_id=run_id, gate_id=gate_id)
            return (await self._api.gates.get_answer(request, **tries.options)).answer_json
        except ConnectError as error:
            if was_refused(error, "FORBIDDEN") and tries.doubt:
                hint = "follow the run to see how it goes on"
                raise outcome_unknown("whether it was this answer that closed the question", hint, tries.doubt) from None
            raise

    async def _try(self, send: Callable[[Tries], Awaitable[T]]) -> T:
        return await Tries(self._connection).run(send)

    async def _call(self, method: Callable[..., Awaitable[T]], request: object) -> T:
        """Makes a call that is safe to repeat."""
        return await self._try(lambda tries: method(request, **tries.options))

    def _list(
        self, method: Callable[..., Awaitable[Any]], request: Any, cls: type[T], items: Callable[[Any], list[Any]]
    ) -> AsyncListing[T]:
        async def fetch(page_token: str) -> Page[T]:
            page = await self._call(method, request.__replace__(page_token=page_token))
            return Page([plain(cls, item) for item in items(page)], page.next_page_token)

        return AsyncListing(fetch)


@contextlib.contextmanager
def _request_id(given: str | None) -> Iterator[str]:
    """Every try carries the same request ID, and so does the error, for a later try of the caller's own."""
    request_id = optional_id("request_id", given) or uuid.uuid4().hex
    try:
        yield request_id
    except TrestleError as error:
        error.request_id = request_id
        raise


def _questions_in(gates: Sequence[gate_pb.Gate]) -> list[gate_pb.Gate]:
    """The API also lists the events that tools wait for, which no person is asked about."""
    return [gate for gate in gates if not gate.match_json]


def _deadline(timeout: float | timedelta | None) -> float | None:
    return None if timeout is None else asyncio.get_running_loop().time() + seconds_of(timeout)


@contextlib.asynccontextmanager
async def _waiting_for(run_id: str | None, deadline: float | None) -> AsyncIterator[None]:
    """Ends a wait at its deadline. Any error names the run, if there is one yet, since that goes on."""
    limit = asyncio.timeout_at(deadline)
    try:
        async with limit:
            yield
    except TimeoutError:
        if not limit.expired():
            raise
        if run_id is None:
            raise TrestleError(
                "WAIT_TIMEOUT", "the server has not answered in time", "try again with this error's request_id"
            ) from None
        timed_out = TrestleError("WAIT_TIMEOUT", f"run {run_id} has not ended in time", "it goes on; wait again, or cancel it")
        timed_out.run_id = run_id
        raise timed_out from None
    except TrestleError as error:
        error.run_id = run_id
        raise


def _is_same_answer(given: str | Sequence[str], stored: Answer) -> bool:
    """Whether the server would have stored `given` as `stored`. It takes an option in any letter case."""
    if "values" not in stored and stored.get("isOther") is not False:
        return given == stored.get("value")

    def canonical(values: Sequence[str]) -> set[str]:
        return {value.strip().lower() for value in values} - {""}

    kept = [stored.get("value", ""), stored.get("other", ""), *stored.get("values", [])]
    return canonical([given] if isinstance(given, str) else given) == canonical(kept)
