"""A proxy on loopback that adds 1 ms to a round trip. It prints its port."""

import socket
import sys
import threading
import time
from contextlib import suppress

_ONE_WAY_SECONDS = 0.0005


def _forward(source: socket.socket, target: socket.socket) -> None:
    target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with suppress(OSError):
        while data := source.recv(2**20):
            time.sleep(_ONE_WAY_SECONDS)
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)


def main() -> None:
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    while True:
        client = listener.accept()[0]
        server = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
        for ends in ((client, server), (server, client)):
            threading.Thread(target=_forward, args=ends, daemon=True).start()


if __name__ == "__main__":
    main()
