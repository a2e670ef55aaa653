"""Each party's keys, and sealing messages with them."""
