"""What the scenarios in e2e/ cannot reach with a real server, and what only Python has."""

import asyncio
import dataclasses
import enum
import json
import os
import pickle
import socket
import subprocess
import sys
import threading
import unittest
from datetime import UTC, datetime
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import get_args
from unittest import mock

from protobuf import Oneof

import trestle
from trestle import AsyncTrestle, RunError, Trestle, TrestleError
from trestle._gen.trestle.api.v1.error_pb import Error
from trestle._gen.trestle.runner.v1 import event_pb, run_pb
from trestle._gen.trestle.runner.v1.status_pb import RunStatus

ID = "0" * 26


def run_reply(status, **fields):
    return run_pb.GetRunResponse(run=run_pb.Run(id=ID, status=status, **fields))


class ClientTest(unittest.TestCase):
    def serve(self, answer):
        """`answer` gets each request's body, and gives a message, a list of them for a stream, or an HTTP status."""

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                reply = answer(self.rfile.read(int(self.headers["content-length"])))
                self.send_response(reply if isinstance(reply, int) else 200)
                self.send_header("content-type", self.headers["content-type"])
                self.end_headers()
                if isinstance(reply, list):
                    for flag, data in [*((0, message.to_binary()) for message in reply), (2, b"{}")]:
                        self.wfile.write(bytes([flag]) + len(data).to_bytes(4) + data)
                elif not isinstance(reply, int):
                    self.wfile.write(reply.to_binary())

            def log_message(self, *_):
                pass

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        self.addCleanup(server.server_close)
        self.addCleanup(server.shutdown)
        return f"http://127.0.0.1:{server.server_port}"

    def silent_url(self, listens=True):
        held = self.enterContext(socket.socket())
        held.bind(("127.0.0.1", 0))
        if listens:
            held.listen()
        return f"http://127.0.0.1:{held.getsockname()[1]}"

    def refusal(self, code, call, *args, **kwargs):
        with self.assertRaises(TrestleError) as caught:
            call(*args, **kwargs)
        self.assertEqual(caught.exception.code, code, caught.exception)
        return caught.exception

    def echo(self):
        def answer(body):
            return run_reply(RunStatus.QUEUED, input_json=run_pb.StartRunRequest.from_binary(body).input_json)

        return Trestle(self.serve(answer), "key")

    def test_both_clients_have_the_same_methods(self):
        def public(cls):
            return {name for name in vars(cls) if not name.startswith("_")}

        self.assertEqual(public(Trestle), public(AsyncTrestle))

    def test_the_literal_types_name_all_that_the_api_has(self):
        for literal, members in [(trestle.RunStatus, RunStatus), (trestle.Channel, event_pb.Channel)]:
            self.assertEqual(set(get_args(literal)), {member.name.lower() for member in members if member != 0})

    def test_values_that_json_lacks_are_written_as_a_program_would(self):
        @dataclasses.dataclass
        class Order:
            when: datetime
            price: Decimal

        colour = enum.Enum("Colour", {"RED": "red"})
        given = [Order(datetime(2030, 1, 2, tzinfo=UTC), Decimal("0.10")), {"b", "a"}, b"\x01\xff", colour.RED, "é\ud800", 2**70]
        sent = [{"when": "2030-01-02T00:00:00+00:00", "price": "0.10"}, ["a", "b"], "Af8=", "red", "é\ud800", 2**70]
        self.assertEqual(self.echo().start("echo", given).input, sent)

    def test_bad_arguments_are_refused_at_once(self):
        client, loop = self.echo(), []
        loop.append(loop)
        for value in [float("nan"), object(), loop, datetime.fromisoformat("2030-01-02T03:04")]:
            self.assertIn("the input cannot be written", self.refusal("VALIDATION", client.start, "echo", value).message)
        self.refusal("VALIDATION", client.start, "echo", tags={"count": 1})
        self.refusal("VALIDATION", client.start, "echo", version=-1)
        self.refusal("VALIDATION", client.answer, (ID, ID), True)
        self.refusal("VALIDATION", client.get_run, None)
        with self.assertRaisesRegex(TypeError, "enviroment"):
            client.run("echo", enviroment="staging")

    def test_only_a_token_that_is_left_out_comes_from_the_environment(self):
        url = self.serve(lambda _: run_reply(RunStatus.RUNNING))
        with mock.patch.dict(os.environ, TRESTLE_URL=url + "/", TRESTLE_TOKEN="key\r\n"):
            self.assertEqual(Trestle().get_run(ID).status, "running")
            self.refusal("VALIDATION", Trestle, token=None)
            self.assertNotIn("secret", str(self.refusal("VALIDATION", Trestle, token="secret\nword")))
            self.refusal("VALIDATION", Trestle, "127.0.0.1:7420")

    def test_a_token_function_may_be_async_or_use_the_blocking_client(self):
        url = self.serve(lambda _: run_reply(RunStatus.RUNNING))
        self.assertEqual(Trestle(url, lambda: Trestle(url, "key").get_run(ID).id).get_run(ID).id, ID)

        async def at_once():
            mint = mock.AsyncMock(return_value="token")
            client = AsyncTrestle(url, mint)
            await asyncio.gather(*(client.get_run(ID) for _ in range(5)))
            mint.assert_awaited_once()
            Trestle(url, "key").get_run(ID)  # As in a notebook, whose loop is always running.

        asyncio.run(at_once())

    def test_a_wait_survives_more_breaks_than_one_call_may_retry(self):
        waits = [run_reply(RunStatus.COMPLETED, output_json="7"), 504, 504, 504]

        def answer(body):
            return waits.pop() if run_pb.GetRunRequest.from_binary(body).wait else run_reply(RunStatus.RUNNING)

        self.assertEqual(Trestle(self.serve(answer), "key", retry_for=0.45).wait(ID), 7)

    def test_a_connection_that_was_never_made_leaves_no_doubt(self):
        self.refusal("UNAVAILABLE", Trestle(self.silent_url(listens=False), "key", retry_for=0.3).create_conversation, "chat")

    def test_a_timeout_names_the_run(self):
        client = Trestle(self.silent_url(), "key")
        self.assertEqual(self.refusal("WAIT_TIMEOUT", client.wait, ID, timeout=0.05).run_id, ID)
        self.assertTrue(self.refusal("WAIT_TIMEOUT", client.run, "a", timeout=0.05).request_id)
        self.assertTrue(self.refusal("WAIT_TIMEOUT", client.send, ID, "hi", timeout=0.05).request_id)
        self.assertEqual(self.refusal("WAIT_TIMEOUT", list, client.events(ID, timeout=0.05)).run_id, ID)

    def test_what_is_newer_than_the_client_does_no_harm(self):
        broken = event_pb.ToolCallInputComplete(input_json='{"a":')
        events = [event_pb.Event(cursor=1), event_pb.Event(cursor=2, kind=Oneof("tool_call_input_complete", broken))]
        client = Trestle(self.serve(lambda _: [run_pb.StreamEventsResponse(events=events)]), "key")
        self.assertEqual([(event.cursor, event.data["input"]) for event in client.events(ID)], [(2, '{"a":')])
        self.assertEqual(Trestle(self.serve(lambda _: run_reply(RunStatus(99))), "key").get_run(ID).status, "unknown")

    def test_errors_survive_a_task_queue(self):
        failed = run_reply(RunStatus.FAILED, input_json=json.dumps("private"), error=Error(code="X", message="no", hint="do"))
        error = pickle.loads(pickle.dumps(self.refusal("X", Trestle(self.serve(lambda _: failed), "key").wait, ID)))
        self.assertIsInstance(error, RunError)
        self.assertEqual((str(error), error.run.input), ("X: no; do", "private"))
        self.assertNotIn("private", repr(error))
        self.assertEqual(pickle.loads(pickle.dumps(TrestleError("X", "no", "do"))).hint, "do")

    def test_a_client_may_be_made_before_a_fork_and_never_hangs_after_one(self):
        program = """if True:
            import os, sys, trestle
            client = trestle.Trestle(sys.argv[1], "key")
            for _ in range(2):
                if os.fork() == 0:
                    try:
                        print(client.get_run("id").status, flush=True)
                    except trestle.TrestleError as error:
                        print(error.code, flush=True)
                    os._exit(0)
                os.wait()
                client.get_run("id")"""
        url = self.serve(lambda _: run_reply(RunStatus.RUNNING))
        printed = subprocess.check_output([sys.executable, "-W", "ignore", "-c", program, url], text=True, timeout=60)
        self.assertEqual(printed.split(), ["running", "UNSUPPORTED"])
