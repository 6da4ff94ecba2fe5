"""Makes the calls that e2e/clients_scenarios_test.go sends, one a line, with the installed client."""

import asyncio
import base64
import dataclasses
import json
import re
import signal
import sys
from datetime import datetime

from trestle import AsyncListing, AsyncTrestle, Event, Listing, RunError, Trestle, TrestleError, Workflow


def snake(name):
    return re.sub("[A-Z]", lambda found: "_" + found[0].lower(), name)


def camel(members):
    return {re.sub("_(.)", lambda found: found[1].upper(), name): value for name, value in members.items()}


def revive(value):
    match value:
        case dict():
            return {key: revive(member) for key, member in value.items()}
        case list():
            return [revive(member) for member in value]
        case str() if value.startswith("date:"):
            return datetime.fromisoformat(value[5:])
        case str() if value.startswith("integer:"):
            return int(value[8:])
    return value


def shown(value):
    match value:
        case Event():
            return shown(camel(vars(value) | {"data": camel(value.data)}))
        case _ if dataclasses.is_dataclass(value):
            return shown(camel(vars(value)))
        case dict():
            return {key: shown(member) for key, member in value.items()}
        case list():
            return [shown(member) for member in value]
        case datetime():
            return "date:" + value.isoformat()
        case bytes():
            return "bytes:" + base64.b64encode(value).decode()
        case int() if abs(value) > 2**53:
            return f"integer:{value}"
    return value


def reply(**members):
    print(json.dumps(shown(members)), flush=True)


def begin(cls, request):
    tokens, method, args = request["tokens"], request["method"], request["args"]
    trestle = cls(
        request["url"],
        (lambda: tokens.pop(0)) if len(tokens) > 1 else tokens[0],
        retry_for=(request["retryFor"] or 60_000) / 1000,
    )
    options = {snake(name): value / 1000 if name == "expiresIn" else value for name, value in request["options"].items()}
    if method == "answer":
        args[0] = (args[0]["runId"], args[0]["id"])
    if method == "run":
        args[0] = Workflow(args[0])
    result = getattr(trestle, snake(method))(*args, **options)
    if isinstance(result, Listing | AsyncListing):
        return result.all() if request["page"] is None else result.page(request["page"])
    return result


def perform(request):
    result = begin(Trestle, request)
    if request["method"] != "events":
        return result
    for event in result:
        reply(event=event)
        request["take"] -= 1
        if request["take"] == 0:
            break
    return None


async def perform_async(request):
    result = begin(AsyncTrestle, request)
    if request["method"] != "events":
        return await result
    async for event in result:
        reply(event=event)
        request["take"] -= 1
        if request["take"] == 0:
            break
    return None


signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell has its background jobs ignore it.
for line in sys.stdin:
    request = revive(json.loads(line))
    try:
        # asyncio.run() turns an interrupt into a cancel of its task, and raises it only if the task then ends as cancelled.
        reply(value=asyncio.run(perform_async(request)) if sys.argv[1] == "async" else perform(request))
    except KeyboardInterrupt:
        reply(error={"code": "interrupted"})
    except TrestleError as error:
        reply(error=camel(vars(error)) | {"ofRun": isinstance(error, RunError)})
