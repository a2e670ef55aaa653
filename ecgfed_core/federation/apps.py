"""The one ServerApp and the one ClientApp, whatever the runtime."""

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

from ecgfed_core.contracts import Fleet, Job
from ecgfed_core.federation.server import Server
from ecgfed_core.federation.site import Site
from ecgfed_core.federation.wire import SERVER_NODE, from_records, to_records


def server_app(job: Job, fleet: Fleet) -> ServerApp:
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        Server(job, fleet).run()

    return app


def client_app(site: Site) -> ClientApp:
    app = ClientApp()

    @app.query()
    def greet(message: Message, context: Context) -> Message:
        sealed = site.greet(int(message.metadata.group_id), from_records(message))
        return Message(to_records(sealed), reply_to=message)

    @app.train()
    def follow(message: Message, context: Context) -> Message:
        sealed = site.follow(int(message.metadata.group_id), from_records(message))
        return Message(to_records(sealed), reply_to=message)

    return app


def serve(job: Job, fleet: Fleet) -> None:
    server_app(job, fleet)(fleet.grid, empty_context(fleet.grid.run.run_id, SERVER_NODE))


def empty_context(run_id: int, node_id: int) -> Context:
    """Flower loses a context when a node restarts, so all state is on disk and none is here."""
    return Context(run_id, node_id, node_config={}, state=RecordDict(), run_config={})
