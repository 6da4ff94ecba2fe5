from collections.abc import Sequence
from typing import Any

from connectrpc.code import Code
from connectrpc.errors import ConnectError

from ._gen.trestle.api.v1 import error_pb
from ._plain import plain
from ._types import Failure, Run, Violation


class TrestleError(Exception):
    """Why a call failed."""

    code: str
    """Stable, such as "NOT_FOUND"."""
    message: str
    hint: str
    """What to do next. It is empty where that is not known."""
    violations: list[Violation]
    """Where a value does not fit its schema."""
    request_id: str | None = None
    """The request ID that was sent, if the call has one. The same call with it is safe."""
    run_id: str | None = None
    """The run that was being waited for. Unless this is a RunError, it goes on."""

    def __init__(self, code: str, message: str, hint: str = "", violations: Sequence[Violation] = ()) -> None:
        super().__init__(code, message)  # Pickle makes its copy from these, as in a task queue.
        self.code, self.message, self.hint, self.violations = code, message, hint, list(violations)

    def __str__(self) -> str:
        return f"{self.code}: {self.message}" + (f"; {self.hint}" if self.hint else "")


class RunError(TrestleError):
    """A run has failed or was cancelled. The code is the run's own."""

    def __init__(self, run: Run[Any]) -> None:
        error = run.error or Failure("", "", "", "", "", False, [])
        # A client token sees no error's text.
        message = error.message or f"run {run.id} {'failed' if run.status == 'failed' else 'was cancelled'}"
        super().__init__(error.code or run.status.upper(), message, error.hint, error.violations)
        self.args = (run,)
        self.run, self.run_id = run, run.id

    def __repr__(self) -> str:
        return f"RunError({self.code!r}, {self.message!r})"  # Not the run, whose input may be large or private.


def invalid(message: str, hint: str) -> TrestleError:
    """Refuses an argument before anything is sent."""
    return TrestleError("VALIDATION", message, hint)


def outcome_unknown(question: str, hint: str, cause: TrestleError) -> TrestleError:
    """The failure of a call that may have taken effect, and cannot be repeated to find out."""
    return TrestleError("OUTCOME_UNKNOWN", f"{cause.message}, so it is not known {question}", hint)


# Our codes for failures that come from a proxy or from Connect itself, and so have none. Any other is UNAVAILABLE.
_CODES = {
    Code.INVALID_ARGUMENT: "VALIDATION",
    Code.UNAUTHENTICATED: "UNAUTHORIZED",
    Code.PERMISSION_DENIED: "FORBIDDEN",
    Code.UNIMPLEMENTED: "UNSUPPORTED",
    Code.RESOURCE_EXHAUSTED: "LIMIT_EXCEEDED",
    Code.INTERNAL: "INTERNAL",
}


def _detail(error: ConnectError) -> Failure | None:
    for detail in error.details:
        if detail.type_name == "trestle.api.v1.Error":
            return plain(Failure, error_pb.Error.from_binary(detail.message_bytes))
    return None


def from_connect(error: ConnectError, url: str) -> TrestleError:
    """Puts the failure of a call to the server at `url` in our terms."""
    if detail := _detail(error):
        return TrestleError(detail.code, detail.message, detail.hint, detail.violations)
    if error.code == Code.UNAVAILABLE and isinstance(error.__cause__, TypeError | ValueError | OverflowError):
        # Connect reports a request that it cannot encode as it does a server that is away.
        return invalid(f"the request cannot be written: {error.message}", "check the types of the arguments")
    was_cut = error.code == Code.INTERNAL and (error.__cause__ is not None or error.message.startswith("protocol error"))
    code = "UNAVAILABLE" if was_cut else _CODES.get(error.code, "UNAVAILABLE")
    hint = "check the URL, and that the server is up to date and running"
    return TrestleError(code, f"the call to {url} failed: {error.message}", hint)


def was_refused(error: ConnectError, code: str) -> bool:
    """Whether the server refused a call with this code."""
    detail = _detail(error)
    return detail is not None and detail.code == code
