from ecgfed_core.contracts import Transport


class Plain(Transport):
    """Messages cross as they are, with no encryption or signature."""

    name = "plain"
