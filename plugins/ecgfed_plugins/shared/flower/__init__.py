"""All that uses Flower's private names, which is why Flower is pinned to one minor version."""
