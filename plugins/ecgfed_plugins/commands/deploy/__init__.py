"""Running across machines: kits, the server's SuperLink, and a site that stays in charge."""
