"""A server on loopback that offers a folder as Hugging Face offers a repository."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in (headers | {"Content_Length": len(body)}).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.server.sent_bytes += len(body)
        self.wfile.write(body)

    def do_GET(self):
        server, path = self.server, unquote(urlsplit(self.path).path)
        server.tokens.add(self.headers["Authorization"])
        if server.token and self.headers["Authorization"] != f"Bearer {server.token}":
            return self.answer(401)
        if path == "/api/models/owner/model":
            names = [str(file.relative_to(server.folder)) for file in server.folder.rglob("*.*")]
            listing = {"siblings": [{"rfilename": name} for name in names]}
            return self.answer(200, json.dumps(listing).encode())
        if server.redirect:
            return self.answer(302, Location=server.redirect.url + self.path)
        file = server.folder / path.removeprefix("/owner/model/resolve/main").lstrip("/")
        if not file.is_file():
            return self.answer(404)
        if not server.takes_ranges:
            return self.answer(200, file.read_bytes())
        first, last = map(int, re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"]).groups())
        with file.open("rb") as source:
            source.seek(first)
            body = source.read(last + 1 - first)
        sent = f"bytes {first}-{first + len(body) - 1}/{file.stat().st_size}"
        return self.answer(206, body, Content_Range=sent)


class FileServer(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, folder, *, token=None, redirect=None, takes_ranges=True):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.token, self.redirect = folder, token, redirect
        self.takes_ranges = takes_ranges
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.tokens = set()
        self.sent_bytes = 0
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, *_):
        """The command hangs up on an answer that is too long."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
