"""The live page's server. It listens on loopback, answers only GET, and changes nothing."""

import dataclasses
import json
import logging
import re
import sqlite3
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib.resources import files
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import parse_qsl, urlsplit

from loopctl.monitor import DEFAULT_PORT
from loopctl.monitor.headline import read_headline
from surrogate.errors import InputError

if TYPE_CHECKING:
    from loopctl.monitor.panels import Panels

logger = logging.getLogger(__name__)

_HOST = "127.0.0.1"
_FILES = {
    "/": (files("loopctl.monitor") / "page.html", "text/html"),
    "/page.css": (files("loopctl.monitor") / "page.css", "text/css"),
    "/page.js": (files("loopctl.monitor") / "page.js", "text/javascript"),
    "/plotly.js": (files("plotly") / "package_data" / "plotly.min.js", "text/javascript"),
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; connect-src 'self'; "
    "style-src 'self' 'unsafe-inline'; img-src data: blob:; base-uri 'none'; form-action 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class WatchServer:
    """Serves a campaign's page at `url` while its `with` block lasts. Port 0 picks a free one."""

    def __init__(self, folder: Path | str, port: int = DEFAULT_PORT) -> None:
        self._folder = Path(folder)
        self._reading, self._drawing = threading.Lock(), threading.Lock()
        self._panels: Panels | None = None
        self.headline()
        try:
            self._listener = _Listener(port, self)
        except (OSError, OverflowError) as error:
            cure = "Choose another with --port, or 0 for any free one."
            raise InputError(f"Port {port} cannot be used: {error}. {cure}") from None
        self.url = f"http://{_HOST}:{self._listener.server_address[1]}/"

    def __enter__(self) -> Self:
        threading.Thread(target=self._listener.serve_forever, args=(0.1,), daemon=True).start()
        threading.Thread(target=self._warm_up, daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._listener.shutdown()
        self._listener.server_close()

    def headline(self) -> str:
        with self._reading:
            return json.dumps(dataclasses.asdict(read_headline(self._folder)))

    def layout(self) -> str:
        """Catch up with the record, and list the panels that it now calls for."""
        with self._drawing:
            # Here, so that the headline does not wait for pandas and plotly to load.
            from loopctl.monitor.panels import Panels

            self._panels = self._panels or Panels(self._folder)
            self._panels.refresh()
            return json.dumps(self._panels.titles())

    def panel(self, query: Mapping[str, str]) -> str:
        if self._panels is None:
            self.layout()
        with self._drawing:
            assert self._panels
            return self._panels.as_json(query)

    def _warm_up(self) -> None:
        with suppress(InputError, sqlite3.Error):  # the page will meet it again, and show it
            self.layout()


class _Listener(ThreadingTCPServer):
    daemon_threads = True
    # On Windows this flag would let two servers share a port, and there a restart needs none.
    allow_reuse_address = sys.platform != "win32"

    def __init__(self, port: int, page: WatchServer) -> None:
        self.page = page
        super().__init__((_HOST, port), _Handler)


class _Handler(BaseHTTPRequestHandler):
    server: _Listener
    timeout = 60

    def handle(self) -> None:
        with suppress(ConnectionError):  # a closed tab
            super().handle()

    def do_GET(self) -> None:
        # Another site can point its own name at 127.0.0.1, but the browser then sends that name.
        # Any port will do, since an SSH tunnel may change it.
        if not re.fullmatch(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", self.headers["Host"] or ""):
            self._send(HTTPStatus.FORBIDDEN, "text/plain", b"Open this page as 127.0.0.1.")
            return
        page, target = self.server.page, urlsplit(self.path)
        answers: dict[str, Callable[[], str]] = {
            "/headline": page.headline,
            "/layout": page.layout,
            "/panel": lambda: page.panel(dict(parse_qsl(target.query))),
        }
        if target.path in _FILES:
            file, kind = _FILES[target.path]
            self._send(HTTPStatus.OK, kind, file.read_bytes())
        elif target.path in answers:
            self._answer(answers[target.path])
        else:
            self._send(HTTPStatus.NOT_FOUND, "text/plain", b"There is no such page.")

    def _answer(self, answer: Callable[[], str]) -> None:
        try:
            status, text = HTTPStatus.OK, answer()
        except Exception as error:
            if not isinstance(error, InputError | sqlite3.Error):
                logger.exception("The page's request for %s failed.", self.path)
            status, text = HTTPStatus.INTERNAL_SERVER_ERROR, json.dumps({"error": str(error)})
        self._send(status, "application/json", text.encode())

    def _send(self, status: HTTPStatus, kind: str, body: bytes) -> None:
        self.send_response(status)
        content = {"Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(body))}
        for name, value in (_HEADERS | content).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        logger.debug(format, *args)
