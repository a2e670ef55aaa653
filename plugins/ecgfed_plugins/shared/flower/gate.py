"""The first thing that a request from outside meets. It reads no body until the sender is enrolled."""

import time
from base64 import b64encode
from collections.abc import Callable, Mapping

from flwr.supercore.constant import FLEET_HTTP_PUBLIC_KEY_HEADER
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ecgfed_core import EcgfedError
from ecgfed_plugins.shared.flower.transfer import LARGEST_PIECE
from ecgfed_plugins.shared.keys.kit import Kit
from ecgfed_plugins.shared.keys.roster import ROSTER, Roster, read_document

ACTIVATE = "/v1/fleet/activate-node"
CALLS = "deactivate-node send-node-heartbeat get-run pull-messages push-messages pull-object push-object"
OPEN = {ACTIVATE, *(f"/v1/fleet/{call}" for call in CALLS.split())}
# A scanner must not fill the log: a refusal is told once in this many seconds, and only so many of them.
QUIET_SECONDS, MOST_REFUSALS = 60, 30


class Gate:
    def __init__(self, app: ASGIApp, kit: Kit, note: Callable[[str], None]) -> None:
        self._app, self._note, self._path = app, note, kit.folder / ROSTER
        self._at_start = self._enrolled = _by_header(kit.roster)
        self._read_at = 0
        self._told: set[str] = set()
        self._told_since = time.monotonic()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, (peer, _) = Headers(scope=scope), scope["client"] or ("an unknown address", 0)
        key, length = headers.get(FLEET_HTTP_PUBLIC_KEY_HEADER, ""), headers.get("content-length", "")
        if scope["method"] != "POST" or scope["path"] not in OPEN:
            status, why = 404, f"{scope['path'][:60]} is not part of the fleet API"
        elif key not in self._at_start:
            status, why = 403, "its key is that of no enrolled site"
        elif key not in self._enrolled_now():
            status, why = 403, f"site '{self._at_start[key]}' is revoked"
        elif "transfer-encoding" in headers or not length.isdecimal() or int(length) > LARGEST_PIECE:
            status, why = 413, "its body is too long, or of no stated length"
        else:

            async def watch(message: Message) -> None:
                # On any other call this is routine: a site's node id ends with the server's process.
                if message.get("status") == 401 and scope["path"] == ACTIVATE:
                    self._tell(peer, f"the signature or clock of '{self._at_start[key]}' is wrong")
                await send(message)

            await self._app(scope, receive, watch)
            return
        self._tell(peer, why)
        await PlainTextResponse("Refused.", status, {"connection": "close"})(scope, receive, send)

    def _enrolled_now(self) -> Mapping[str, str]:
        """Revoking takes effect at once. A roster that cannot be read enrols nobody new, and is told of."""
        try:
            if (changed_at := self._path.stat().st_mtime_ns) != self._read_at:
                self._read_at = changed_at
                self._enrolled = _by_header(read_document(Roster, self._path))
        except (EcgfedError, OSError) as error:
            if self._read_at:
                self._note(f"The last good roster stays in force, and nobody new is revoked. {error}")
            self._read_at = self._read_at if self._path.exists() else 0
        return self._enrolled

    def _tell(self, peer: str, why: str) -> None:
        if time.monotonic() - self._told_since > QUIET_SECONDS:
            self._told, self._told_since = set(), time.monotonic()
        line = f"Refused a request from {peer}: {why}."
        if line not in self._told and len(self._told) < MOST_REFUSALS:
            self._told.add(line)
            self._note(line)


def _by_header(roster: Roster) -> dict[str, str]:
    return {b64encode(entry.node.encode()).decode(): name for name, entry in roster.sites.items()}
