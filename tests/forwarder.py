"""A socket for DOCKER_HOST that leads to the real engine, and can drop connections as a network does."""

import socket
import threading
from contextlib import suppress

from support import docker


class Forwarder:
    def __init__(self, path):
        self.env = {"DOCKER_HOST": f"unix://{path}"}
        self.refuses = lambda request: False
        self._engine = docker("context", "inspect", "--format={{.Endpoints.docker.Host}}").strip()
        self._asked = {}
        self._server = socket.create_server(str(path), family=socket.AF_UNIX)
        threading.Thread(target=self._serve, daemon=True).start()

    def cut(self, word=b""):
        """End the open connections that have asked for this."""
        for pair in [pair for pair, asked in list(self._asked.items()) if word in asked]:
            _end(pair)

    def close(self):
        _end([self._server, *(end for pair in list(self._asked) for end in pair)])

    def _serve(self):
        with suppress(OSError), self._server:
            while True:
                pair = self._server.accept()[0], socket.socket(socket.AF_UNIX)
                pair[1].connect(self._engine.removeprefix("unix://"))
                self._asked[pair] = b""
                threading.Thread(target=self._join, args=[pair], daemon=True).start()

    def _join(self, pair):
        with pair[0], pair[1]:
            (back := threading.Thread(target=self._copy, args=[pair, *pair[::-1]], daemon=True)).start()
            self._copy(pair, *pair)
            back.join()

    def _copy(self, pair, source, target):
        try:
            while data := source.recv(1 << 16):
                if source is pair[0]:
                    self._asked[pair] += data[:200]
                    if self.refuses(data):
                        raise ConnectionRefusedError
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)
        except OSError:
            _end(pair)


def _end(sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
