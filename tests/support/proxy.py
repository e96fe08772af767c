import socket
import threading
from contextlib import suppress

_LACKS_THE_LIBRARY = (b"-NOSCRIPT", b"-ERR Function not found")


class Proxy:
    """A TCP proxy on loopback that can lose a reply, hold a request back or go silent."""

    def __init__(self, port):
        self.upstream_port = port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}/0"
        self._sockets, self._silenced = [], set()
        self._marker = self._action = None
        self.lost_replies = 0
        self.held = None
        self.is_refusing = False
        self.rewrite = None  # a text in replies, and what is to stand there
        threading.Thread(target=self._accept, daemon=True).start()

    def lose_reply_to(self, marker, before_closing=lambda: None):
        """The next request that holds `marker` runs, and then its connection closes."""
        self._before_closing, self._action, self._marker = before_closing, "lose", marker

    def hold_request_with(self, marker):
        """The next request that holds `marker` is kept in `held`, and never answered."""
        self._action, self._marker = "hold", marker

    def silence_open_connections(self):
        self._silenced.update(self._sockets)

    def cut_open_connections(self):
        sockets, self._sockets, self._silenced = self._sockets, [], set()
        for each in sockets:
            _hang_up(each)

    def close(self):
        _hang_up(self._listener)
        self.cut_open_connections()

    def _accept(self):
        with suppress(OSError):
            while True:
                self._serve(self._listener.accept()[0])

    def _serve(self, client):
        try:
            if self.is_refusing:
                raise ConnectionRefusedError
            server = socket.create_connection(("127.0.0.1", self.upstream_port))
        except OSError:
            _hang_up(client)
            return
        for each in (client, server):
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._sockets += [client, server]
        loses_reply = threading.Event()
        for pump in (self._pump_requests, self._pump_replies):
            threading.Thread(target=pump, args=(client, server, loses_reply), daemon=True).start()

    def _pump_requests(self, client, server, loses_reply):
        with suppress(OSError):
            while data := client.recv(65536):
                if self._marker and self._marker in data:
                    self._marker = None
                    if self._action == "hold":
                        self.held = data
                        continue
                    loses_reply.set()
                if client not in self._silenced:
                    server.sendall(data)
        _hang_up(server)

    def _pump_replies(self, client, server, loses_reply):
        with suppress(OSError):
            while data := server.recv(65536):
                if loses_reply.is_set() and not data.startswith(_LACKS_THE_LIBRARY):
                    self.lost_replies += 1
                    self._before_closing()
                    break
                if server not in self._silenced:
                    client.sendall(data.replace(*self.rewrite) if self.rewrite else data)
        if client not in self._silenced:
            _hang_up(client)


def _hang_up(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
    connection.close()
