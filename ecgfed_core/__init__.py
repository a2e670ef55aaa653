"""Federated ECG learning. `run` is `ecgfed run` as one call; `hookimpl` marks a plugin's hooks.

The names here, in `ecgfed_core.contracts` and in `ecgfed_core.testing` are the public API. Bundled plugins
import nothing else from the core.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

# Flower reads these when it is imported. ecgfed contacts only what its user asked for.
os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["FLWR_TRACING_ENABLED"] = "0"
os.environ["FLWR_DISABLE_UPDATE_CHECK"] = "1"
os.environ["FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION"] = "1"

from ecgfed_core.api import Result, carry_out, check_extra, check_installed, run
from ecgfed_core.config import RunConfig, Train
from ecgfed_core.config.catalog import CONTRACTS, Catalog
from ecgfed_core.config.own_code import NetworkFile
from ecgfed_core.config.own_model import OwnModel
from ecgfed_core.config.plugin_files import digest_of, import_file
from ecgfed_core.config.runfile import RunFile, RunSpec, load_config
from ecgfed_core.config.tables import flatten, parse_overrides, read_toml
from ecgfed_core.config.validation import check_options, refusal
from ecgfed_core.console import figure, showing_progress, stopping, terminal
from ecgfed_core.data.assessment import assess, by_record
from ecgfed_core.data.cohort import Cohort, RecordNote
from ecgfed_core.data.comparison import Comparison, Difference, joining_entry
from ecgfed_core.data.groups import group_statistics
from ecgfed_core.data.pipeline import load_cohort, summarise_notes
from ecgfed_core.data.scorer import NOISED, Scorer
from ecgfed_core.data.screening import ONE_PATIENT, TWO_LABELS, Screened, Screening, signature
from ecgfed_core.data.split import HOLDING, Holding, deal_sites, split_independently, split_site
from ecgfed_core.errors import (
    EcgfedError,
    NoExamplesError,
    RefusedMessageError,
    UnusableRecordError,
    counted,
    did_you_mean,
)
from ecgfed_core.hookspecs import hookimpl
from ecgfed_core.observer import Observer
from ecgfed_core.seeds import derive_seed, stream
from ecgfed_core.storage import (
    FORMAT,
    cell,
    check_format,
    file_digest,
    load_arrays,
    replacing,
    save_arrays,
    write_csv,
    write_file,
    write_json,
)
from ecgfed_core.store.folder import (
    KEYS,
    MODEL,
    PREDICTIONS,
    RUNS,
    RunFolder,
    choose_folder,
    essentials,
)

if TYPE_CHECKING:
    from ecgfed_core.cli.commands import usable_commands
    from ecgfed_core.cli.options import Data, FinishedRun, Out, Overrides, Run
    from ecgfed_core.cli.printing import (
        describe_privacy,
        epsilon_caveat,
        notes_of,
        print_result,
        side_by_side,
    )
    from ecgfed_core.data.examples import Examples
    from ecgfed_core.federation.apps import client_app, empty_context, serve
    from ecgfed_core.federation.checkpoint import Checkpoint, Final, Member
    from ecgfed_core.federation.link import Link, check_size
    from ecgfed_core.federation.messages import Instruction, Introduction, Report, pack, unpack
    from ecgfed_core.federation.site import Site
    from ecgfed_core.federation.site_state import SITE_STATE, SiteState, site_states
    from ecgfed_core.federation.summary import write_summary
    from ecgfed_core.federation.wire import (
        SERVER_NODE,
        BareGrid,
        act_as_server,
        exchange,
        failure_of,
        from_records,
        to_records,
    )
    from ecgfed_core.learning.scoring import outputs_of
    from ecgfed_core.learning.soundness import NotFiniteError, trial_inputs
    from ecgfed_core.learning.trained import TrainedModel, read_model
    from ecgfed_core.learning.training import ordinary_gradients
    from ecgfed_core.learning.transfer import initial_network, network_to_train
    from ecgfed_core.learning.weights import build_network, find_moving, read_weights
    from ecgfed_core.store.finished import load_model, reopen_data
    from ecgfed_core.store.results import gather

__all__ = [
    "CONTRACTS",
    "FORMAT",
    "HOLDING",
    "KEYS",
    "MODEL",
    "NOISED",
    "ONE_PATIENT",
    "PREDICTIONS",
    "RUNS",
    "SERVER_NODE",
    "SITE_STATE",
    "TWO_LABELS",
    "BareGrid",
    "Catalog",
    "Checkpoint",
    "Cohort",
    "Comparison",
    "Data",
    "Difference",
    "EcgfedError",
    "Examples",
    "Final",
    "FinishedRun",
    "Holding",
    "Instruction",
    "Introduction",
    "Link",
    "Member",
    "NetworkFile",
    "NoExamplesError",
    "NotFiniteError",
    "Observer",
    "Out",
    "Overrides",
    "OwnModel",
    "RecordNote",
    "RefusedMessageError",
    "Report",
    "Result",
    "Run",
    "RunConfig",
    "RunFile",
    "RunFolder",
    "RunSpec",
    "Scorer",
    "Screened",
    "Screening",
    "Site",
    "SiteState",
    "Train",
    "TrainedModel",
    "UnusableRecordError",
    "act_as_server",
    "assess",
    "build_network",
    "by_record",
    "carry_out",
    "cell",
    "check_extra",
    "check_format",
    "check_installed",
    "check_options",
    "check_size",
    "choose_folder",
    "client_app",
    "counted",
    "deal_sites",
    "derive_seed",
    "describe_privacy",
    "did_you_mean",
    "digest_of",
    "empty_context",
    "epsilon_caveat",
    "essentials",
    "exchange",
    "failure_of",
    "figure",
    "file_digest",
    "find_moving",
    "flatten",
    "from_records",
    "gather",
    "group_statistics",
    "hookimpl",
    "import_file",
    "initial_network",
    "joining_entry",
    "load_arrays",
    "load_cohort",
    "load_config",
    "load_model",
    "network_to_train",
    "notes_of",
    "ordinary_gradients",
    "outputs_of",
    "pack",
    "parse_overrides",
    "print_result",
    "read_model",
    "read_toml",
    "read_weights",
    "refusal",
    "reopen_data",
    "replacing",
    "run",
    "save_arrays",
    "serve",
    "showing_progress",
    "side_by_side",
    "signature",
    "site_states",
    "split_independently",
    "split_site",
    "stopping",
    "stream",
    "summarise_notes",
    "terminal",
    "to_records",
    "trial_inputs",
    "unpack",
    "usable_commands",
    "write_csv",
    "write_file",
    "write_json",
    "write_summary",
]

# These bring in PyTorch or Flower, which `ecgfed --help` must not wait for.
_ON_DEMAND = {
    "cli.commands": "usable_commands",
    "cli.options": "Data FinishedRun Out Overrides Run",
    "cli.printing": "describe_privacy epsilon_caveat notes_of print_result side_by_side",
    "data.examples": "Examples",
    "federation.apps": "client_app empty_context serve",
    "federation.checkpoint": "Checkpoint Final Member",
    "federation.link": "Link check_size",
    "federation.messages": "Instruction Introduction Report pack unpack",
    "federation.site": "Site",
    "federation.site_state": "SITE_STATE SiteState site_states",
    "federation.summary": "write_summary",
    "federation.wire": "SERVER_NODE BareGrid act_as_server exchange failure_of from_records to_records",
    "learning.scoring": "outputs_of",
    "learning.soundness": "NotFiniteError trial_inputs",
    "learning.trained": "TrainedModel read_model",
    "learning.transfer": "initial_network network_to_train",
    "learning.training": "ordinary_gradients",
    "learning.weights": "build_network find_moving read_weights",
    "store.finished": "load_model reopen_data",
    "store.results": "gather",
}


def __getattr__(name: str) -> Any:
    for module, names in _ON_DEMAND.items():
        if name in names.split():
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
