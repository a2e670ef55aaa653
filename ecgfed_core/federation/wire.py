"""Sealed bytes in Flower messages."""

import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from flwr.app import DEFAULT_TTL, Array, ArrayRecord, Message, Metadata, RecordDict
from flwr.serverapp import Grid

from ecgfed_core.contracts import Fleet, Options
from ecgfed_core.errors import RefusedMessageError
from ecgfed_core.federation.link import Link, MessageTooLargeError

SERVER_NODE = 1
LONGEST_REASON = 2000


def to_records(sealed: bytes) -> RecordDict:
    # Only arrays travel in chunks, so only they have no limit on size.
    array = Array(dtype="uint8", shape=(len(sealed),), stype="bytes", data=sealed)
    return RecordDict({"ecgfed": ArrayRecord({"sealed": array})})


def from_records(message: Message) -> bytes:
    try:
        return message.content.array_records["ecgfed"]["sealed"].data
    except KeyError:
        raise RefusedMessageError("it holds nothing of ecgfed's") from None


@dataclass(frozen=True)
class Answer[Content: Options]:
    """A site's reply, or why there is none."""

    content: Content | None = None
    failure: str = "no reply in time"
    bytes_up: int = 0
    bytes_down: int = 0
    refused: bool = False


def exchange[Content: Options](
    fleet: Fleet, link: Link, kind: str, number: int, requests: Mapping[str, Options], reply: type[Content]
) -> dict[str, Answer[Content]]:
    """Send each site its request, in order, and give an answer for each, in the fleet's order.

    Messages are sealed as the grid takes them and opened as it gives them, while other sites still work.
    """
    answers: dict[str, Answer[Content]] = {}
    too_large: list[str] = []

    def messages() -> Iterator[Message]:
        for site, request in requests.items():
            try:
                sealed = link.send(request, number, site)
            except RefusedMessageError as error:
                answers[site] = Answer(failure=str(error))
                continue
            except MessageTooLargeError as error:
                # One site's long backlog need not stop the others.
                answers[site] = Answer(failure=str(error).removesuffix("."))
                too_large.append(site)
                if len(too_large) == len(requests):
                    raise
                continue
            answers[site] = Answer(bytes_down=len(sealed))
            yield _request(sealed, fleet.grid.run.run_id, fleet.nodes[site], kind, number)

    sites = {node: site for site, node in fleet.nodes.items()}
    for message in fleet.grid.send_and_receive(messages(), timeout=fleet.timeout):
        if (site := sites.get(message.metadata.src_node_id, "")) not in answers:
            continue
        sent = answers[site].bytes_down
        if message.has_error():
            answers[site] = Answer(failure=failure_of(message), bytes_down=sent)
            continue
        try:
            payload = from_records(message)
            answers[site] = Answer(link.receive(payload, reply, number, site), "", len(payload), sent)
        except RefusedMessageError as error:
            answers[site] = Answer(failure=f"reply refused: {error}", bytes_down=sent, refused=True)
    return {site: answers[site] for site in fleet.nodes if site in answers}


class BareGrid(Grid):
    """All that ecgfed leaves unused of a grid. A runtime adds `get_node_ids` and `send_and_receive`."""

    def __init__(self, run: Any) -> None:
        self._run = run

    def set_run(self, run: Any) -> None:
        self._run = run

    @property
    def run(self) -> Any:
        return self._run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, group_id=group_id, ttl=ttl)

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        raise NotImplementedError("A round is one call of send_and_receive.")

    def pull_messages(self, *ids: Any, **named: Any) -> Iterable[Message]:
        raise NotImplementedError("A round is one call of send_and_receive.")


def failure_of(reply: Message) -> str:
    """Why a site sent an error, in printable words and at a length that a log can hold."""
    words = "".join(filter(str.isprintable, (reply.error.reason or "")[:LONGEST_REASON]))
    return words.removesuffix(".") or f"failed with code {reply.error.code}"


def act_as_server(run_id: int = 1) -> Any:
    """The run that a `BareGrid` belongs to. Only its id is used."""
    return SimpleNamespace(run_id=run_id)


def _request(sealed: bytes, run_id: int, node: int, kind: str, number: int) -> Message:
    """Without its own metadata, a message would need an identity that Flower keeps for the whole process."""
    metadata = Metadata(
        run_id, "", SERVER_NODE, node, "", str(number), time.time(), DEFAULT_TTL, kind, src_task_id=1
    )
    message: Message = Message(content=to_records(sealed), metadata=metadata)  # type: ignore[call-overload]
    return message
