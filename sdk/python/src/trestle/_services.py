"""The generated clients, which are made only when a call needs them.

Their HTTP library starts threads that a forked child lacks, and it would hang there. Servers and
task queues often make a client at import and fork afterwards, so making one must not start them.
"""

import functools
import os
from typing import Any

import pyqwest

from ._errors import TrestleError
from ._gen.trestle.artifact.v1.artifact_connect import ArtifactServiceClient
from ._gen.trestle.runner.v1.client_connect import ClientServiceClient
from ._gen.trestle.runner.v1.gate_connect import GateServiceClient
from ._gen.trestle.runner.v1.run_connect import RunServiceClient
from ._gen.trestle.runner.v1.session_connect import SessionServiceClient
from ._gen.trestle.runner.v1.steer_connect import SteerServiceClient


class Services:
    def __init__(self, url: str, ca_cert: bytes | None) -> None:
        transport = pyqwest.HTTPTransport(tls_ca_cert=ca_cert, tls_include_system_certs=True, follow_redirects=False)
        # A compressed request takes more of the gateway's room, which cannot know its size.
        shared: dict[str, Any] = {"http_client": pyqwest.Client(transport), "send_compression": None}
        self.runs = RunServiceClient(url, **shared)
        self.gates = GateServiceClient(url, **shared)
        self.sessions = SessionServiceClient(url, **shared)
        self.artifacts = ArtifactServiceClient(url, **shared)
        self.clients = ClientServiceClient(url, **shared)
        self.steering = SteerServiceClient(url, **shared)


_shared_services = functools.lru_cache(maxsize=64)(Services)
_first_caller = functools.cache(os.getpid)


def services(url: str, ca_cert: bytes | None) -> Services:
    """All clients of one server share these, and so their connections."""
    if _first_caller() != os.getpid():
        hint = 'make the first call after the fork, or start processes with "spawn" or "forkserver"'
        raise TrestleError("UNSUPPORTED", "this process was forked from one that had already made a call", hint)
    return _shared_services(url, ca_cert)
