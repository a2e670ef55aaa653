from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from ecgfed_core import deal_sites, hookimpl, load_cohort
from ecgfed_core.contracts import SERVER, Fleet, Job, Runtime


class Starter(Runtime):
    """Simulates the sites one after another, in this process."""

    name = "starter"

    @contextmanager
    def start(self, job: Job) -> Iterator[Fleet]:
        # Imported here, so that `ecgfed --help` stays instant.
        from flwr.app import Message

        from ecgfed_core import SERVER_NODE, BareGrid, Site, act_as_server, client_app, empty_context

        config, folder = job.config, job.folder
        cohort = load_cohort(config, job.observer)
        holdings = deal_sites(cohort, config)
        keys = {SERVER: folder.server / "keys"} | {site: folder.sites / site / "keys" for site in holdings}
        if not folder.checkpoint.exists():
            for transport in config.transport:
                transport.provision(keys)
        nodes = {site: node for node, site in enumerate(holdings, SERVER_NODE + 1)}
        apps = {
            nodes[site]: client_app(
                Site(
                    site,
                    config,
                    folder.run_id,
                    folder.sites / site,
                    keys[site],
                    cohort,
                    own,
                    sites=len(holdings),
                )
            )
            for site, own in holdings.items()
        }

        class OneByOne(BareGrid):
            def get_node_ids(self) -> Iterable[int]:
                return list(apps)

            def send_and_receive(
                self, messages: Iterable[Message], *, timeout: float | None = None
            ) -> Iterator[Message]:
                for message in messages:
                    node = message.metadata.dst_node_id
                    yield apps[node](message, empty_context(message.metadata.run_id, node))

        yield Fleet(OneByOne(act_as_server()), nodes, keys[SERVER])


@hookimpl
def register_runtimes(register: Callable[[type[Runtime]], None]) -> None:
    register(Starter)
