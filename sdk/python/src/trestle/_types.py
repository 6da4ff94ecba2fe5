"""What the client gives. The fields are those of the API's messages, which proto/ documents."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Generic, Literal, Never, TypeAlias, TypedDict

from typing_extensions import TypeVar

In = TypeVar("In", default=Any)
Out = TypeVar("Out", default=Any)

# No value fits the callable. It makes mypy learn In from the workflow first, so that a dict literal may be a TypedDict.
Input: TypeAlias = In | Callable[[In], Never]
NO_INPUT: Any = None

RunStatus = Literal[
    "queued",
    "pending",
    "running",
    "sleeping",
    "awaiting_input",
    "waiting_for_child",
    "cancelling",
    "completed",
    "failed",
    "cancelled",
]
Channel = Literal["lifecycle", "phase", "output", "log", "agent"]


@dataclass(frozen=True)
class Workflow(Generic[In, Out]):
    """A slug that carries the types of its workflow's input and output. `trestle types` writes these."""

    slug: str


class StartOptions(TypedDict, total=False):
    """The options of AsyncTrestle.start(), for the methods that pass them on."""

    environment: str
    version: int
    tags: Mapping[str, str] | None
    priority: int
    request_id: str | None
    model_script: str


@dataclass(frozen=True)
class Violation:
    """One place where a value does not fit its schema. The path is a JSON Pointer."""

    path: str
    message: str


@dataclass(frozen=True)
class Failure:
    """Why a run, a node or a tool failed."""

    code: str
    message: str
    hint: str
    stack: str
    path: str
    fatal: bool
    violations: list[Violation]


@dataclass(frozen=True)
class Usage:
    """What model calls have consumed."""

    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    cost_usd: float
    model_calls: int
    unpriced_calls: int


@dataclass(frozen=True)
class Run(Generic[Out]):
    """One execution of a workflow, or one turn of a conversation. Lists of runs leave out the input and output."""

    id: str
    status: RunStatus
    workflow: str
    workflow_id: str
    workflow_version: int
    environment: str
    input: Any
    output: Out | None
    error: Failure | None
    attempt: int
    usage: Usage | None
    scripted: bool
    queued_reason: str
    needs_worker: bool
    create_time: datetime
    start_time: datetime | None
    end_time: datetime | None
    deadline: datetime | None
    retry_of_run_id: str
    parent_run_id: str
    behind_run_id: str
    conversation_id: str
    troubles: dict[str, Any] | None
    tags: dict[str, str]
    priority: int
    retries: int
    parked: bool


@dataclass(frozen=True)
class Event:
    """One entry of a run's log. Its type, such as "text_delta", decides what `data` holds."""

    type: str
    data: dict[str, Any]
    cursor: int
    run_id: str
    time: datetime
    channel: Channel
    attempt: int
    agent_id: str
    agent_name: str


@dataclass(frozen=True)
class Question:
    """A question that a run waits to have answered. `input` is its form, as the program gave it."""

    id: str
    run_id: str
    workflow: str
    key: str
    prompt: str
    input: dict[str, Any]
    assignees: list[str]
    create_time: datetime
    expire_time: datetime | None
    match: dict[str, Any] | None
    exclude_starter: bool


class Answer(TypedDict, total=False):
    """What the program got. Text gives `value`, a choice also `isOther`, and a multiselect `values` and perhaps `other`."""

    value: str
    isOther: bool
    values: list[str]
    other: str


@dataclass(frozen=True)
class Conversation:
    """A stored conversation with a declarative workflow. Only get_conversation() fills in `questions`."""

    id: str
    workflow: str
    workflow_version: int
    environment: str
    info: Any
    turns: int
    last_run_id: str
    create_time: datetime
    mcp_snapshot: Any
    mcp_diagnostics: Any
    questions: list[Question] | None = None


@dataclass(frozen=True)
class Artifact:
    """A file that a run has published."""

    id: str
    name: str
    content_type: str
    size: int
    digest: str
    metadata: dict[str, Any] | None
    run_id: str
    attempt: int
    workflow: str
    create_time: datetime


@dataclass(frozen=True)
class Link:
    """Lets whoever holds it read one artifact, with a plain GET."""

    url: str = field(repr=False)
    expire_time: datetime


@dataclass(frozen=True)
class ClientToken:
    """A token for one run or one conversation."""

    token: str = field(repr=False)
    expire_time: datetime


@dataclass(frozen=True)
class Receipt:
    """Says which agent will read a message."""

    message_id: str
    agent_id: str
    agent_name: str
