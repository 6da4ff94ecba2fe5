"""Must pass mypy --strict against the installed package, which also fails if an ignored line has no error."""

from typing import Any, TypedDict, assert_type

from trestle import AsyncTrestle, Run, Trestle, Workflow


class Order(TypedDict):
    order: str


class Paid(TypedDict):
    paid: int


REFUND: Workflow[Order, Paid] = Workflow("refund")


def uses(trestle: Trestle) -> None:
    assert_type(trestle.run(REFUND, {"order": "1"}), Paid)
    assert_type(trestle.wait(trestle.start(REFUND, {"order": "1"}, priority=1)), Paid)
    assert_type(trestle.run("other", 1), Any)
    assert_type(trestle.list_runs(workflow=REFUND).all(), list[Run[Any]])
    assert_type([event.cursor for event in trestle.events("id")], list[int])
    trestle.run(REFUND, {"order": 1})  # type: ignore[arg-type]
    trestle.list_runs(status="done")  # type: ignore[arg-type]


async def uses_async(trestle: AsyncTrestle) -> None:
    assert_type(await trestle.run(REFUND, {"order": "1"}), Paid)
    await trestle.start(REFUND, {"order": 1})  # type: ignore[arg-type]
