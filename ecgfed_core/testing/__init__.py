"""Contract suites for pytest, one for each hook point. A plugin's test file applies one like this:

    class TestMyFilter(FilterSuite):
        plugin = MyFilter(strength=2)

`plugin` is a configured instance. To try other options, write another class.
"""

import pytest

pytest.register_assert_rewrite(
    *(f"{__name__}.{module}" for module in ("base", "data", "federation", "learning", "suspension", "task"))
)

from ecgfed_core.testing.data import DatasetSuite, FilterSuite, PartitionerSuite, SegmenterSuite  # noqa: E402
from ecgfed_core.testing.federation import AggregatorSuite, RuntimeSuite, TransportSuite  # noqa: E402
from ecgfed_core.testing.learning import ExplainerSuite, LossSuite, ModelSuite, PrivacySuite  # noqa: E402
from ecgfed_core.testing.suspension import SuspensionSuite  # noqa: E402
from ecgfed_core.testing.task import TaskSuite  # noqa: E402

__all__ = [
    "AggregatorSuite",
    "DatasetSuite",
    "ExplainerSuite",
    "FilterSuite",
    "LossSuite",
    "ModelSuite",
    "PartitionerSuite",
    "PrivacySuite",
    "RuntimeSuite",
    "SegmenterSuite",
    "SuspensionSuite",
    "TaskSuite",
    "TransportSuite",
]
