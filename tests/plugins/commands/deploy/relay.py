"""A slow or unreliable link on loopback, in the form of a proxy that leads only to the given server."""

import socket
import threading
import time
from collections import Counter
from contextlib import suppress


class Relay:
    """All connections share `rate` bytes a second each way. One breaks when it has carried `cut_after`."""

    def __init__(self, server, rate=float("inf"), cut_after=float("inf")):
        self.rate, self.carried, self.targets = rate, Counter(), set()
        self._server, self._cut_after = server, cut_after
        self._lines = {"up": threading.Lock(), "down": threading.Lock()}
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while near := self._listener.accept()[0]:
                self.targets.add(near.recv(65536).split()[1].decode())
                far = socket.create_connection(self._server)
                near.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                for ends in ((near, far, "up"), (far, near, "down")):
                    ends[1].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, source, sink, direction):
        carried = 0
        with suppress(OSError), sink:
            while carried < self._cut_after and (chunk := source.recv(16384)):
                with self._lines[direction]:
                    time.sleep(len(chunk) / self.rate)
                    self.carried[direction] += len(chunk)
                sink.sendall(chunk)
                carried += len(chunk)
            sink.shutdown(socket.SHUT_RDWR)
