import pytest

from ecgfed_core import EcgfedError
from ecgfed_core.testing import PartitionerSuite
from ecgfed_plugins.partitioner.by_site import BySite


class TestBySite(PartitionerSuite):
    plugin = BySite()

    def test_units_stay_where_they_came_from_under_safe_names(self):
        origins = ["St. Mary", "../up", "server", "St. Mary", "st/ mary"]
        names = self.plugin.site_names(origins)
        assert [names[site] for site in self.plugin.deal(None, origins, None)] == [
            *("St_ Mary", "___up", "server_", "St_ Mary", "st_ mary_")
        ]

    def test_an_unknown_origin_is_refused(self):
        with pytest.raises(EcgfedError, match="site column"):
            self.plugin.site_names(["a", ""])
