from ecgfed_core.contracts import Aggregator


class FedAvg(Aggregator):
    """The mean of the sites' models, weighted by their sizes (McMahan et al., 2017)."""

    name = "fedavg"
