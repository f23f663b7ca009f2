"""A TCP proxy on loopback that delays all that passes, and can be cut, or lose the replies to changes."""

import contextlib
import socket
import socketserver
import threading
import time


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        if self.server.is_cut:
            return
        self.server.clients.append(self.request)
        is_lost = threading.Event()

        def pump(source, sink):
            with contextlib.suppress(OSError):
                while (data := source.recv(2**16)) and not (is_lost.is_set() and sink is self.request):
                    if data.startswith(b"POST ") and self.server.loses_replies:
                        is_lost.set()
                    time.sleep(self.server.one_way)
                    sink.sendall(data)
            for end in (source, sink):
                with contextlib.suppress(OSError):
                    end.shutdown(socket.SHUT_RDWR)

        with socket.create_connection(self.server.target) as upstream:
            threading.Thread(target=pump, args=(upstream, self.request), daemon=True).start()
            pump(self.request, upstream)


class _Link(socketserver.ThreadingTCPServer):
    daemon_threads, is_cut, loses_replies = True, False, False

    def cut(self, is_cut):
        self.is_cut = is_cut
        while self.clients:
            with contextlib.suppress(OSError):
                self.clients.pop().shutdown(socket.SHUT_RDWR)


@contextlib.contextmanager
def slow_link(port, host="127.0.0.1", one_way=0.1):
    with _Link(("127.0.0.1", 0), _Handler) as server:
        server.target, server.one_way, server.port, server.clients = (host, port), one_way, server.server_address[1], []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
