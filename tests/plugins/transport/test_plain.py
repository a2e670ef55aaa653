from ecgfed_core.federation.link import Link
from ecgfed_core.federation.messages import Change
from ecgfed_core.testing import TransportSuite
from ecgfed_plugins.transport.plain import Plain


class TestPlain(TransportSuite):
    plugin = Plain()

    def test_hides_nothing(self, keys):
        assert b"weights" in Link([self.plugin], "run", "a", keys["a"]).send(
            Change(round=1, payload=b"weights"), 1, "b"
        )
