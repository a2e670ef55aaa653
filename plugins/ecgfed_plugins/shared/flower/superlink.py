"""Flower's SuperLink, assembled from its fleet API alone: there is no control or runtime API to reach.

Its state is in memory. What must outlast the process is in the run folder.
"""

import asyncio
import ipaddress
import logging
import socket
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus
from types import SimpleNamespace
from typing import Any

import uvicorn
from fastapi import Depends, FastAPI, HTTPException, Request
from flwr.app import Error, Message
from flwr.app.message import remove_content_from_message
from flwr.common.constant import HEARTBEAT_MIN_INTERVAL, NOOP_ACCOUNT_NAME, NOOP_FLWR_AID
from flwr.proto import fleet_pb2, message_pb2
from flwr.server.superlink.linkstate import InMemoryLinkState
from flwr.supercore.constant import NOOP_FEDERATION_ID, TaskType
from flwr.supercore.error import http_error_translator
from flwr.supercore.inflatable import inflatable_object as objects
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents
from flwr.supercore.object_store.in_memory_object_store import InMemoryObjectStore
from flwr.supercore.protobuf.translation import ProtobufTranslationMiddleware
from flwr.supercore.run import Run
from flwr.superlink.federation import NoOpFederationManager
from flwr.superlink.routers.fleet.node_auth import NodeAuthMiddleware
from flwr.superlink.routers.fleet.router import router
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware

from ecgfed_core import EcgfedError
from ecgfed_plugins.shared.flower.copies import PROCESS_HEADER, Speaker, Verdict
from ecgfed_plugins.shared.flower.gate import Gate
from ecgfed_plugins.shared.flower.mailbox import Mailbox, Upload
from ecgfed_plugins.shared.flower.transfer import parse_slice
from ecgfed_plugins.shared.keys.kit import CERTIFICATE, NODE_KEY, Kit
from ecgfed_plugins.shared.keys.roster import host_and_port

# A site's request for work is held this long, so that it starts the moment there is some.
HOLD_SECONDS, TICK = 5.0, 0.02
# Of 5 MiB each: enough for an encrypted update of 300 million weights.
MOST_PIECES = 512
# Time limits are the grid's to keep.
NO_EXPIRY = 1e9
# Flower counts a node as gone after twice its heartbeat interval.
SILENCE_SECONDS = 2.0 * HEARTBEAT_MIN_INTERVAL


class _State(InMemoryLinkState):
    """Messages stay in the mailboxes. Flower's own store would never offer one a second time."""

    def __init__(self, store: InMemoryObjectStore, boxes: Mapping[int, Mailbox]) -> None:
        super().__init__(NoOpFederationManager(), store)
        self._boxes = boxes

    def get_messages(self, *, dst_node_id: int, **filters: Any) -> list[Message]:
        return [offered] if (offered := self._boxes[dst_node_id].offered) else []

    def _cleanup_expired_task_tokens_locked(self) -> None:
        """The ServerApp is this very process, so it owes no heartbeat."""

    def acknowledge_node_heartbeat(self, node_id: int, heartbeat_interval: float = 0.0) -> bool:
        return super().acknowledge_node_heartbeat(node_id, SILENCE_SECONDS / 2)

    def activate_node(self, node_id: int, heartbeat_interval: float) -> bool:
        """Flower would keep a site that dials again out until its old heartbeat ran down."""
        return self.acknowledge_node_heartbeat(node_id)

    def get_object(self, run_id: int, object_id: str) -> bytes | None:
        key, start, length = parse_slice(object_id)
        piece = self.object_store.get(key)
        return piece and piece[start : start + length]

    # Replies go to their site's mailbox: Flower's push sessions take only whole pieces, and expire.

    def start_session(self, run_id: int) -> str:
        return ""

    def store_message_and_object_tree(
        self, message: Message, object_tree: Any, session_id: str
    ) -> tuple[bool, list[str]]:
        reply = message.metadata
        stored = any(
            (request.metadata.message_id, request.metadata.run_id)
            == (reply.reply_to_message_id, reply.run_id)
            for request in self.get_messages(dst_node_id=reply.src_node_id)
        )
        return stored, _keys(object_tree) if stored else []

    def store_object(self, run_id: int, session_id: str, object_id: str, object_content: bytes) -> bool:
        return True


class SuperLink:
    def __init__(self, kit: Kit, sites: Iterable[str], run_id: str) -> None:
        self._kit, self._store = kit, InMemoryObjectStore(verify=False)
        self.boxes: dict[int, Mailbox] = defaultdict(Mailbox)
        state = self._state = _State(self._store, self.boxes)
        # A run with no app bundle: sites run what they have installed.
        number = state.create_run(
            None, None, None, {"run": run_id}, NOOP_FEDERATION_ID, None, NOOP_FLWR_AID, TaskType.SERVER_APP
        )
        task = state.get_run(run_ids=[number])[0].primary_task_id or 0
        state.claim_task(task)
        state.activate_task(task)
        self.run = Run.create_empty(number)
        # A site revoked in mid-run is still a member, with a key that nobody can present.
        keys = {site: site for site in sites} | {site: own.node for site, own in kit.roster.sites.items()}
        self.nodes = {
            site: state.create_node(NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, key.encode(), 0)
            for site, key in sorted(keys.items())
        }
        self._speakers: dict[int, Speaker] = defaultdict(Speaker)
        self._lock, self._closing = threading.Lock(), False

    def online(self) -> set[int]:
        return self._state.get_nodes(self.run.run_id)

    def post(self, node: int, request: Message | None) -> None:
        """Replace the site's open request, or withdraw it."""
        if request:
            request.metadata.ttl = NO_EXPIRY
            request.metadata.__dict__["_message_id"] = request.object_id
        with self._lock:
            self.boxes[node].request, self.boxes[node].reply = request, None

    @contextmanager
    def listening(self, address: str | None, note: Callable[[str], None]) -> Iterator[None]:
        for name in ("flwr", "uvicorn"):  # Theirs name node ids; ours name sites.
            logging.getLogger(name).setLevel(logging.CRITICAL)
        middleware = [
            Middleware(BaseHTTPMiddleware, dispatch=http_error_translator),
            Middleware(ProtobufTranslationMiddleware),
            Middleware(NodeAuthMiddleware),
        ]
        app = FastAPI(middleware=middleware, openapi_url=None)
        app.state.linkstate_factory = SimpleNamespace(state=lambda: self._state)
        app.state.note = note
        app.include_router(router, dependencies=[Depends(self._attend)])
        config = uvicorn.Config(
            Gate(app, self._kit, note),
            ssl_certfile=self._kit.keys / CERTIFICATE,
            ssl_keyfile=self._kit.keys / NODE_KEY,
            log_config=None,
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=1,
        )
        try:
            config.load()
        except OSError:
            raise EcgfedError(
                f"{self._kit.keys / NODE_KEY} is not the key of the roster's certificate. Restore the kit."
            ) from None
        server = uvicorn.Server(config)
        with _bind(address, self._kit.roster.server.address) as listener:
            thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
            thread.start()
            try:
                yield
            finally:
                self._closing = server.should_exit = True
                thread.join()

    async def _attend(self, request: Request) -> None:
        """Runs after Flower has authenticated a call, and before its handler."""
        call, process = request.state.protobuf_request, request.headers.get(PROCESS_HEADER, "")[:64]
        if isinstance(call, fleet_pb2.ActivateNodeRequest):
            self._admit(self._state.get_node_id_by_public_key(call.public_key) or 0, process, request)
            return
        node = call.node.node_id if hasattr(call, "node") else call.node_id
        if not self._speakers[node].made_call(process):
            raise HTTPException(HTTPStatus.CONFLICT)
        # Any call is a sign of life, so a heartbeat that is queued behind a transfer is not missed.
        self._state.acknowledge_node_heartbeat(node)
        box = self.boxes[node]
        match call:
            case fleet_pb2.PushMessagesRequest():
                self._expect(call)
            case message_pb2.PullObjectRequest() | message_pb2.PushObjectRequest():
                self._carry(box, call)
            case fleet_pb2.DeactivateNodeRequest():
                self._settle(box)
            case fleet_pb2.PullMessagesRequest():
                self._settle(box)
                until = time.monotonic() + HOLD_SECONDS
                while box.request is None and time.monotonic() < until and not self._closing:
                    await asyncio.sleep(TICK)
                if self._speakers[node].process != process:
                    raise HTTPException(HTTPStatus.CONFLICT)
                self._offer(box)

    def _admit(self, node: int, process: str, request: Request) -> None:
        speaker, address = (
            self._speakers[node],
            request.client.host if request.client else "an unknown address",
        )
        match speaker.consider(process, address, node in self.online()):
            case Verdict.ADMITTED:
                # Here, since another copy may be considered before Flower's handler runs.
                self._state.acknowledge_node_heartbeat(node)
            case Verdict.UNDECIDED:
                raise HTTPException(HTTPStatus.LOCKED)
            case Verdict.SECOND_COPY:
                site = next(site for site, own in self.nodes.items() if own == node)
                request.app.state.note(
                    f"Refused a second copy of {site}'s kit, at {address}; the run goes on with the one at "
                    f"{speaker.address}. If {site} did not start both, revoke it: its keys have been copied."
                )
                raise HTTPException(HTTPStatus.CONFLICT)

    def _carry(self, box: Mailbox, call: Any) -> None:
        try:
            key, start, length = parse_slice(call.object_id)
        except ValueError:
            raise HTTPException(HTTPStatus.BAD_REQUEST) from None
        if isinstance(call, message_pb2.PullObjectRequest):
            box.sent(key, min(start + length, len(self._store.get(key) or b"")))
        elif not box.receive(key, start, call.object_content):
            raise HTTPException(HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE)

    def _expect(self, call: Any) -> None:
        """Flower does not check that a node speaks only for itself, or how much it announces."""
        box, trees = self.boxes[call.node.node_id], call.message_object_trees
        senders = [(own.metadata.src_node_id, own.metadata.reply_to_message_id) for own in call.messages_list]
        if len(senders) != 1 or senders[0][0] != call.node.node_id or not senders[0][1] or len(trees) != 1:
            raise HTTPException(HTTPStatus.BAD_REQUEST)
        if len(keys := _keys(trees[0])) > MOST_PIECES:
            raise HTTPException(HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        if box.incoming is None or box.incoming.root != trees[0].object_id:
            box.incoming = Upload(senders[0][1], trees[0].object_id, {key: bytearray() for key in keys})

    def _offer(self, box: Mailbox) -> None:
        if (request := box.request) is None:
            return
        # A call that the site gave up on may have been held beside this one.
        if box.offered and box.offered.metadata.message_id != request.metadata.message_id:
            self._withdraw(box)
        with objects.no_object_id_recompute():
            self._store.preregister(self.run.run_id, objects.get_object_tree(request))
            for key, piece in (pieces := objects.get_all_nested_objects(request)).items():
                self._store.put(key, piece.deflate())
        box.offered = remove_content_from_message(request)
        box.start_task(pieces)

    def _settle(self, box: Mailbox) -> None:
        """A site that asks for work has sent its whole reply, or was cut off and will send the rest."""
        box.end_task()
        if (upload := box.incoming) is not None:
            with self._lock:
                if (request := box.request) is None or request.metadata.message_id != upload.answers:
                    box.incoming = None
                elif (pieces := _whole(upload)) is not None:
                    box.incoming, box.request, box.reply = None, None, _inflate(upload.root, pieces, request)
        self._withdraw(box)

    def _withdraw(self, box: Mailbox) -> None:
        if offered := box.offered:
            box.offered = None
            self._store.delete(offered.metadata.message_id)


def _keys(tree: Any) -> list[str]:
    return [piece.object_id for piece in objects.iterate_object_tree(tree)]


def _whole(upload: Upload) -> dict[str, bytes] | None:
    """A piece's key is the hash of its content."""
    pieces = {key: bytes(piece) for key, piece in upload.pieces.items()}
    return pieces if all(objects.get_object_id(piece) == key for key, piece in pieces.items()) else None


def _inflate(root: str, pieces: dict[str, bytes], request: Message) -> Message:
    try:
        reply = inflate_object_from_contents(root, pieces)
    except Exception:  # Flower's readers raise whatever their input leads to.
        reply = None
    if isinstance(reply, Message) and reply.metadata.src_node_id == request.metadata.dst_node_id:
        return reply
    return Message(Error(0, "its reply is malformed"), reply_to=request)


def _bind(listen: str | None, public: str) -> socket.socket:
    """Every interface, since the public name may be a firewall's; only loopback if that is the name."""
    host, port = host_and_port(listen or public)
    try:
        private = host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        private = False
    try:
        if listen or private:
            return socket.create_server(
                (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
            )
        both = socket.has_dualstack_ipv6()
        return socket.create_server(
            ("", port), family=socket.AF_INET6 if both else socket.AF_INET, dualstack_ipv6=both
        )
    except OSError as error:
        raise EcgfedError(
            f"Cannot listen on port {port}: {error.strerror}. Free it, or set runtime.listen to HOST:PORT."
        ) from None
