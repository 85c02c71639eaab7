"""Small servers on loopback: a site, and a company's proxy."""

import socket
import threading
from base64 import b64encode
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

PASSWORD = "made-up/pass@123"


class Site(BaseHTTPRequestHandler):
    """Keeps connections alive whatever it is told, and answers with the request's host, path and body."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        while self.headers["Transfer-Encoding"] and (chunk := self.rfile.read(int(self.rfile.readline(), 16) + 2))[:-2]:
            body += chunk[:-2]
        self.server.seen.append((self.headers["Host"], self.path, self.headers["Proxy-Authorization"]))
        reply = f"{self.headers['Host']} {self.path} ".encode() + body
        self.send_response(200)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)
        self.close_connection = False

    do_POST = do_GET

    def log_message(self, *_):
        pass


class CompanyProxy(Site):
    """Wants a password. It alone knows the names under .test: they lead to loopback."""

    rbufsize = 0

    def do_GET(self):
        self.close_connection = True
        if self.headers["Proxy-Authorization"] != "Basic " + b64encode(f"me:{PASSWORD}".encode()).decode():
            return self.send_error(407)
        url = urlsplit(f"//{self.path}" if self.command == "CONNECT" else self.path)
        self.server.seen.append(url.hostname)
        del self.headers["Proxy-Authorization"]
        host = "127.0.0.1" if url.hostname.endswith(".test") else url.hostname
        with socket.create_connection((host, url.port or 80)) as server:
            if self.command == "CONNECT":
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                fields = "".join(f"{name}: {value}\r\n" for name, value in self.headers.items())
                server.sendall(f"{self.command} {url.path} HTTP/1.1\r\n{fields}\r\n".encode())
            threading.Thread(target=copy, args=(self.connection, server), daemon=True).start()
            return copy(server, self.connection)

    do_CONNECT = do_POST = do_GET


def copy(source, sink):
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


def proxy_url(proxy, password=PASSWORD):
    return f"http://me:{password.replace('/', '%2F').replace('@', '%40')}@127.0.0.1:{proxy.server_port}"


@contextmanager
def serving(handler, tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.seen, server.handle_error = [], lambda *_: None
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
