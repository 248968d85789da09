"""A relay between the proxy and a real server, which a test can watch and meddle with."""

import random
import socket
import tempfile
import threading
from contextlib import suppress

from . import wire
from .differential import wait_until_read


def _read_exactly(sock, size):
    data = sock.recv(size, socket.MSG_WAITALL)
    if len(data) < size:
        raise ConnectionResetError
    return data


class Relay:
    """Passes connections from a Unix socket on to a server. Give it to make_proxy as a node.

    While cancels_pass is clear, cancel requests are held back, and while
    requests_pass is clear, all else for the server. With chop, the server's
    bytes arrive in pieces. meddle(data) may rewrite what the server sends; if
    it raises ConnectionError, the connection is cut.
    """

    port = 5432

    def __init__(self, server, chop=False):
        self._server, self._chop = server, chop
        self.meddle = None
        self.cancels_pass = threading.Event()
        self.cancels_pass.set()
        self.cancels_seen = 0
        self.requests_pass = threading.Event()
        self.requests_pass.set()
        self.requests = []  # each chunk that a client other than the monitor sent
        self.logins = 0  # likewise
        self._directory = tempfile.TemporaryDirectory(prefix="relay-")
        self.host = self._directory.name
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(f"{self.host}/.s.PGSQL.{self.port}")
        self._listener.listen(128)
        self._lock = threading.Lock()
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        """Open connections carry on until either end closes them."""
        self.cancels_pass.set()
        self.requests_pass.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self._directory.cleanup()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(near,), daemon=True).start()

    def _serve(self, near):
        with near, suppress(OSError):
            header = _read_exactly(near, 8)
            first = header + _read_exactly(near, int.from_bytes(header[:4], "big") - 8)
            watched = b"pgproxy monitor" not in first and first != wire.gss_request()
            if header[4:] == wire.i32(wire.CANCEL_CODE):
                with self._lock:
                    self.cancels_seen += 1
                self.cancels_pass.wait()
            elif watched:
                with self._lock:
                    self.logins += 1
            with wire.open_socket(self._server.host, self._server.port, None) as far:
                far.sendall(first)
                upstream = threading.Thread(target=self._up, args=(near, far, watched), daemon=True)
                upstream.start()
                with suppress(OSError):
                    self._down(far, near, watched)
                near.shutdown(socket.SHUT_RDWR)
                upstream.join()

    def _up(self, near, far, watched):
        with suppress(OSError):
            while data := near.recv(1 << 16):
                if watched:
                    self.requests.append(data)
                    self.requests_pass.wait()
                far.sendall(data)
        with suppress(OSError):
            far.shutdown(socket.SHUT_WR)

    def _down(self, far, near, watched):
        rng = random.Random(0)
        while data := far.recv(1 << 16):
            if watched and self.meddle:
                data = self.meddle(data)
            for _ in range(3 if watched and self._chop else 0):
                cut = rng.randint(0, rng.choice((6, len(data))))
                near.sendall(data[:cut])
                wait_until_read(near)
                data = data[cut:]
            near.sendall(data)
