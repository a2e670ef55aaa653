"""A site's SuperNode: Flower's fleet client in a loop. It dials out, listens nowhere and fetches no app."""

import ssl
import threading
import time
from base64 import b64encode
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from http import HTTPStatus
from typing import Any

import httpx
from flwr.app import Error, Message
from flwr.app.message import remove_content_from_message
from flwr.common.constant import HEARTBEAT_MIN_INTERVAL, TIMESTAMP_HEADER, TIMESTAMP_TOLERANCE
from flwr.common.serde import message_from_proto, message_to_proto, run_from_proto
from flwr.proto import fleet_pb2, heartbeat_pb2, message_pb2, node_pb2, run_pb2
from flwr.supercore.constant import FLEET_HTTP_PUBLIC_KEY_HEADER, FLEET_HTTP_SIGNATURE_HEADER
from flwr.supercore.inflatable import inflatable_object as objects
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents
from flwr.supercore.primitives.asymmetric import sign_message
from flwr.supernode.fleet_http_client import FleetHttpClient

from ecgfed_core import EcgfedError
from ecgfed_plugins.shared.flower.copies import PROCESS_HEADER, process_name
from ecgfed_plugins.shared.flower.transfer import Transfer
from ecgfed_plugins.shared.keys.kit import NODE_KEY, Kit, read_node_key
from ecgfed_plugins.shared.keys.roster import ROSTER
from ecgfed_plugins.shared.keys.rsa_envelope import public_half

RETRY_SECONDS, HEARTBEAT_SECONDS = 1.0, 4.0
# For one call, which `transfer` keeps far shorter on any link that is still moving.
TIMEOUT = 20.0
# Flower takes a clock that is 300 s slow, but only 5 s fast. Signing in the middle allows 150 s each way.
BACKDATING = timedelta(seconds=TIMESTAMP_TOLERANCE / 2)
_PASSING = (httpx.HTTPError, ValueError, LookupError)

# From a run's id and one of its messages to the reply.
Answer = Callable[[str, Message], Message]


class _Client(FleetHttpClient):
    """Flower's own would follow a redirect to any host, and take a proxy from the environment."""

    def __init__(self, kit: Kit, proxy: str | None) -> None:
        self._key = read_node_key(kit.keys / NODE_KEY)
        self.public_key, self._process = public_half(self._key), process_name(kit)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.minimum_version = ssl.TLSVersion.TLSv1_3
        tls.load_verify_locations(cadata=kit.roster.server.certificate)
        self._base_url = f"https://{kit.roster.server.address}"
        self._interceptors, self._retry_invoker = (), None
        try:
            self._client = httpx.Client(
                verify=tls, timeout=TIMEOUT, auth=self._sign, proxy=proxy, trust_env=False
            )
        except ValueError, ImportError, httpx.InvalidURL:
            raise EcgfedError(f"--proxy {proxy}: write it as http://HOST:PORT.") from None

    def _sign(self, request: httpx.Request) -> httpx.Request:
        stamp = (datetime.now(UTC) - BACKDATING).isoformat()
        request.headers[TIMESTAMP_HEADER] = stamp
        request.headers[PROCESS_HEADER] = self._process
        # Flower would give a heartbeat only 5 s, which a busy link can take.
        request.extensions["timeout"] = self._client.timeout.as_dict()
        request.headers[FLEET_HTTP_PUBLIC_KEY_HEADER] = b64encode(self.public_key).decode()
        request.headers[FLEET_HTTP_SIGNATURE_HEADER] = b64encode(
            sign_message(self._key, stamp.encode())
        ).decode()
        return request


def _status(error: Exception) -> int | None:
    return error.response.status_code if isinstance(error, httpx.HTTPStatusError) else None


def _cause(error: Exception) -> str:
    return str(error).partition("\n")[0] or type(error).__name__


class SuperNode:
    def __init__(
        self, kit: Kit, answer: Answer, note: Callable[[str], None], proxy: str | None = None
    ) -> None:
        self._kit, self._answer, self._note, self._client = kit, answer, note, _Client(kit, proxy)
        self._node: Any = None
        # A request comes again if its reply was lost, and must not be worked on twice.
        self._last_reply: Message | None = None
        self._transfer = Transfer()

    def serve(self, until: Callable[[], bool]) -> None:
        address, trouble = self._kit.roster.server.address, ""
        with self._client, self._heartbeat():
            while not until():
                try:
                    if self._node is None:
                        self._activate()
                        self._note(f"Connected to {address} as {self._kit.party}.")
                        trouble = ""
                    self._take_a_turn()
                except _PASSING as error:
                    self._node = None
                    kind = "locked" if _status(error) == HTTPStatus.LOCKED else type(error).__name__
                    if trouble != (trouble := kind):
                        self._note(self._describe(error))
                    time.sleep(RETRY_SECONDS)

    def try_out(self, seconds: float, kind: str) -> bool:
        """Connect within so long, and answer a waiting request if it is of this kind. True if one was."""
        address, deadline, told = self._kit.roster.server.address, time.monotonic() + seconds, False
        with self._client, self._heartbeat():
            while True:
                try:
                    self._activate()
                    self._note(f"Connected to {address} as {self._kit.party}.")
                    return self._take_a_turn(only=kind)
                except _PASSING as error:
                    self._node = None
                    if time.monotonic() > deadline:
                        raise EcgfedError(
                            f"No connection to {address} in {seconds:g} s ({_cause(error)}). The server "
                            "must be running, as with 'ecgfed server KIT RUN --dry-run', with that port "
                            "open. If this network needs a proxy, add --proxy."
                        ) from None
                    if not told:
                        told = True
                        self._note(f"No connection to {address} yet. Trying for {seconds:g} s.")
                    time.sleep(RETRY_SECONDS)

    def _describe(self, error: Exception) -> str:
        address = self._kit.roster.server.address
        if _status(error) == HTTPStatus.LOCKED:
            return (
                f"{address} has another process as {self._kit.party}. Waiting to see if that one has stopped."
            )
        return f"No connection to {address} ({_cause(error)}). Trying again until there is."

    def _activate(self) -> None:
        call = fleet_pb2.ActivateNodeRequest(
            public_key=self._client.public_key, heartbeat_interval=HEARTBEAT_MIN_INTERVAL
        )
        address = self._kit.roster.server.address
        try:
            self._node = node_pb2.Node(node_id=self._client.ActivateNode(call).node_id)
        except httpx.ConnectError as error:
            if "CERTIFICATE_VERIFY_FAILED" not in str(error):
                raise
            raise EcgfedError(
                f"Refused {address}: its certificate is not the one pinned in {self._kit.folder / ROSTER}. "
                "Get the current file, and exempt this address from any TLS inspection."
            ) from None
        except httpx.HTTPStatusError as error:
            causes = {
                401: "its clock is over two minutes from the server's. Set the clock",
                403: "it is unknown or revoked there. Ask the operator to enrol it and restart the server",
                409: "another copy of this kit is running, in another folder or on another machine, and the "
                "run goes on with that one. Keep one copy only, since each counts the privacy budget apart",
            }
            if (cause := causes.get(error.response.status_code)) is None:
                raise
            raise EcgfedError(f"{address} refused site '{self._kit.party}': {cause}.") from None

    def _take_a_turn(self, only: str | None = None) -> bool:
        pulled = self._client.PullMessages(fleet_pb2.PullMessagesRequest(node=self._node))
        if not pulled.messages_list:
            time.sleep(RETRY_SECONDS / 20)
            return False
        header, last = message_from_proto(pulled.messages_list[0]), self._last_reply
        if only not in (None, header.metadata.message_type):
            return False
        self._transfer.begin(header.metadata.message_id)
        if last is None or last.metadata.reply_to_message_id != header.metadata.message_id:
            last = self._last_reply = self._reply_to(header, pulled.message_object_trees[0])
        self._push(last)
        return True

    def _reply_to(self, header: Message, tree: Any) -> Message:
        number = header.metadata.run_id
        run = run_from_proto(self._client.GetRun(run_pb2.GetRunRequest(node=self._node, run_id=number)).run)
        if run.fab_hash or run.fab_id:
            self._note(
                f"Refused a run that comes with an app bundle ({run.fab_id}): only installed code runs."
            )
            return Message(Error(0, "it runs only the code installed there"), reply_to=header)
        keys = [piece.object_id for piece in objects.iterate_object_tree(tree)]
        pieces = self._transfer.download(keys, partial(self._pull_slice, number))
        header.content = inflate_object_from_contents(tree.object_id, pieces).content  # type: ignore[attr-defined]
        return self._answer(str(run.override_config.get("run")), header)

    def _push(self, reply: Message) -> None:
        with objects.no_object_id_recompute():
            reply.metadata.__dict__["_message_id"] = reply.object_id
            call = fleet_pb2.PushMessagesRequest(
                node=self._node,
                messages_list=[message_to_proto(remove_content_from_message(reply))],
                message_object_trees=[objects.get_object_tree(reply)],
            )
            pieces, wanted = objects.get_all_nested_objects(reply), self._client.PushMessages(call)
            push = partial(self._push_slice, reply.metadata.run_id)
            for key in dict.fromkeys(wanted.objects_to_push):
                self._transfer.upload(key, pieces[key].deflate(), push)
        self._transfer.uploaded()

    def _pull_slice(self, run: int, name: str) -> bytes:
        call = message_pb2.PullObjectRequest(node=self._node, run_id=run, object_id=name)
        if not (pulled := self._client.PullObject(call)).object_found:
            raise LookupError("the server no longer holds its request")
        return pulled.object_content

    def _push_slice(self, run: int, name: str, content: bytes) -> bool:
        call = message_pb2.PushObjectRequest(
            node=self._node, run_id=run, object_id=name, object_content=content
        )
        try:
            return self._client.PushObject(call).stored
        except httpx.HTTPStatusError as error:
            if _status(error) != HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                raise
            return False

    @contextmanager
    def _heartbeat(self) -> Iterator[None]:
        stopped = threading.Event()

        def beat() -> None:
            while not stopped.wait(HEARTBEAT_SECONDS):
                if (node := self._node) is not None:
                    call = heartbeat_pb2.SendNodeHeartbeatRequest(
                        node=node, heartbeat_interval=HEARTBEAT_MIN_INTERVAL
                    )
                    with suppress(*_PASSING, RuntimeError):
                        self._client.SendNodeHeartbeat(call)

        threading.Thread(target=beat, daemon=True).start()
        try:
            yield
        finally:
            stopped.set()
            if self._node is not None:
                with suppress(*_PASSING):
                    self._client.DeactivateNode(fleet_pb2.DeactivateNodeRequest(node_id=self._node.node_id))
