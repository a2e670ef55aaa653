"""The server, a site, and the messages between them."""
