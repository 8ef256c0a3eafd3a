"""Handing a timeline to Perfetto's page, which fetches it from this machine and uploads nothing."""

import os
import platform
import secrets
import shutil
import threading
import webbrowser
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from urllib.parse import quote

from gpuprof.errors import GpuprofError

ORIGIN = "https://ui.perfetto.dev"
HOST, PORT = "127.0.0.1", 9001  # the only address that the page's security policy lets it fetch


class _Server(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def __init__(self, file: Path) -> None:
        super().__init__((HOST, PORT), _Handler)
        # Others who are logged in here can reach the port, but cannot guess this.
        self.file, self.address = file, f"/{secrets.token_hex(12)}/{quote(file.name, safe='')}"

    def handle_error(self, *_: object) -> None:
        """A browser that hangs up may try again."""


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def do_OPTIONS(self) -> None:
        """A browser asks before it lets a public page reach this machine."""
        self._answer(0)

    def do_GET(self) -> None:
        if self._answer(self.server.file.stat().st_size):
            with self.server.file.open("rb") as file:
                shutil.copyfileobj(file, self.wfile)
            self.server.shutdown()

    def log_message(self, *_: object) -> None:
        pass

    def _answer(self, length: int) -> bool:
        if self.path != self.server.address:
            self.send_error(HTTPStatus.NOT_FOUND)
            return False
        self.send_response(HTTPStatus.OK)
        self.send_header("Access-Control-Allow-Origin", ORIGIN)
        self.send_header("Access-Control-Allow-Private-Network", "true")
        self.send_header("Cache-Control", "no-store")
        self.send_header("Content-Length", str(length))
        self.end_headers()
        return True


def show(file: Path, view: tuple[int, int] | None, say: Callable[[str], object]) -> None:
    """Serve the file until it has been fetched. `view` is the stretch to zoom to."""
    try:
        server = _Server(file)
    except OSError as error:
        raise GpuprofError(
            f"Cannot listen on port {PORT} ({error.strerror}), the only one that Perfetto fetches "
            f"from. Stop what uses it, or write the timeline to a file and open that at {ORIGIN}."
        ) from error
    with server:
        zoom = "&visStart={}&visEnd={}".format(*view) if view else ""
        # The page decodes the address once.
        link = f"{ORIGIN}/#!/?url=http://{HOST}:{PORT}{quote(server.address)}{zoom}"
        # Without a display, the choice would be a text browser, which cannot run the page.
        if any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY"))):
            threading.Thread(target=webbrowser.open, args=[link], daemon=True).start()
        say(f"Open {link}")
        say(
            f"If your browser is on another machine, first run there: ssh -L {PORT}:{HOST}:{PORT} "
            f"{platform.node()}"
        )
        say("Waiting for Perfetto to fetch the timeline. Ctrl-C gives up.")
        server.serve_forever(poll_interval=0.1)
