"""A Flower grid over local workers. Messages are serialised just as they are for a network."""

from collections.abc import Iterable, Iterator
from concurrent.futures import as_completed

from flwr.app import Message

from ecgfed_core import BareGrid, act_as_server
from ecgfed_plugins.shared.flower.serialisation import deserialise, serialise
from ecgfed_plugins.shared.workers import SiteSpec, Submit


class LocalGrid(BareGrid):
    """A site's exception is raised here: in a simulation it is a fault to fix, not a site to do without."""

    def __init__(self, sites: dict[int, SiteSpec], submit: Submit) -> None:
        super().__init__(act_as_server())
        self.sites, self._submit = sites, submit

    def get_node_ids(self) -> Iterable[int]:
        return list(self.sites)

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterator[Message]:
        promised = (
            self._submit(self.sites[message.metadata.dst_node_id], serialise(message, str(number)))
            for number, message in enumerate(messages)
        )
        return (deserialise(reply.result()) for reply in as_completed(list(promised), timeout))
