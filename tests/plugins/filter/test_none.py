import numpy as np

from ecgfed_core.testing import FilterSuite
from ecgfed_plugins.filter.none import NoFilter


class TestNoFilter(FilterSuite):
    plugin = NoFilter()

    def test_changes_nothing(self):
        assert self.plugin.apply(np.array([[1, -2, 3]], np.float32), 360).tolist() == [[1, -2, 3]]
