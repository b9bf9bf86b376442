"""The dashboard's HTTP server."""

import asyncio
import json
import math
import secrets
import signal
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bokeh.util.paths import static_path
from tornado.httpserver import HTTPServer
from tornado.netutil import bind_sockets
from tornado.web import Application, HTTPError, StaticFileHandler

from paco_stream.config import Config, is_loopback
from paco_stream.dashboard import live_view, past_view
from paco_stream.dashboard.access import Guarded
from paco_stream.dashboard.images import frame_png
from paco_stream.dashboard.plots import embeddable
from paco_stream.errors import DaemonError, InputError, PacoStreamError
from paco_stream.wire.board import Board
from paco_stream.wire.client import PIPELINE_S, request

_HERE = Path(__file__).parent
_PLOTS = {"live": ("growth", "curve", "map", "quality"), "nights": ("curve", "map")}
_LARGEST_BODY = 1 << 16


class _Handler(Guarded):
    @property
    def board(self) -> Board:
        board: Board = self.settings["board"]
        return board

    @property
    def config(self) -> Config:
        config: Config = self.settings["config"]
        return config

    async def answer(self, work: Callable[[], dict[str, Any]]) -> None:
        """Off the main thread, so that a slow database or daemon does not freeze other pages."""
        self.set_header("Cache-Control", "no-store")
        try:
            self.write(await asyncio.to_thread(work))
        except PacoStreamError as error:
            # Not an HTTP error: the request was understood, and the page shows the cause.
            self.write({"error": str(error)})

    @property
    def choices(self) -> dict[str, Any]:
        return {"channel": self.get_argument("channel", None), "oracle": self.get_argument("oracle", "") == "true"}


class _Page(_Handler):
    def get(self, name: str) -> None:
        self.render(f"{name or 'live'}.html", plots=json.dumps([embeddable(plot) for plot in _PLOTS[name or "live"]]))


class _Live(_Handler):
    def get(self) -> None:
        board, choices = self.board, self.choices
        version = f"{board.version} {board.open_id} {choices}"
        is_known = self.get_argument("version", None, strip=False) == version
        self.set_header("Cache-Control", "no-store")
        self.write(
            live_view.vital_signs(board)
            | {"version": version}
            | ({} if is_known else live_view.content(board, **choices))
        )


class _Map(_Handler):
    async def get(self) -> None:
        sequence_id, channel = self.get_argument("sequence", None), self.get_argument("channel")
        try:
            left, right, bottom, top, size = (
                float(self.get_argument(key)) for key in ("left", "right", "bottom", "top", "size")
            )
            if not (math.isfinite(left + right + bottom + top) and 16 <= size <= 8192):
                raise ValueError
            if sequence_id:
                sky = await asyncio.to_thread(past_view.sky_map, self.config, sequence_id, channel)
            else:
                sky = live_view.sky_map(self.board, channel)
        except (ValueError, PacoStreamError):
            raise HTTPError(400) from None
        if sky is None:
            return self.set_status(204)
        place, values = sky.view((left, right), (bottom, top), int(size))
        self.set_header("Content-Type", "application/octet-stream")
        self.set_header("Cache-Control", "no-store")
        self.set_header("X-Place", json.dumps(place))
        self.write(values)


class _Preview(_Handler):
    def get(self) -> None:
        if (latest := self.board.last("preview")) is None:
            return self.set_status(204)
        self.set_header("Content-Type", "image/png")
        self.set_header("Cache-Control", "no-store")
        self.write(frame_png(latest.arrays["pixels"]))


class _Sequences(_Handler):
    async def get(self) -> None:
        await self.answer(
            lambda: past_view.listing(self.config, *(self.get_argument(key, None) for key in ("night", "target")))
        )


class _Sequence(_Handler):
    async def get(self) -> None:
        await self.answer(lambda: past_view.content(self.config, self.get_argument("sequence"), **self.choices))


class _Control(_Handler):
    async def post(self, command: str) -> None:
        def send() -> dict[str, Any]:
            try:
                fields = dict(json.loads(self.request.body))
            except (ValueError, TypeError):
                raise InputError("the request is not a JSON object") from None
            if (address := self.board.control_address) is None:
                raise DaemonError("the daemon is not running")
            # The page may be a moment behind, and must not end or steer a sequence that it has not shown.
            if fields.pop("sequence_id", None) != self.board.open_id:
                raise InputError("the sequence has changed meanwhile: look again")
            return request(address, fields | {"command": command}, PIPELINE_S, self.config.network.own_key)[0]

        await self.answer(send)


def serve(config: Config, announce: Callable[[str], None]) -> None:
    """Until SIGINT or SIGTERM. `announce` is given the address once it answers."""
    with Board(config.network) as board:
        asyncio.run(_serve(config, board, announce))


async def _serve(config: Config, board: Board, announce: Callable[[str], None]) -> None:
    host, token = config.dashboard.host, config.dashboard.token
    token = token or (None if is_loopback(host) else secrets.token_urlsafe(18))
    try:
        sockets = bind_sockets(config.dashboard.port, host)
    except OSError as error:
        raise InputError(
            f"cannot listen on {host}, port {config.dashboard.port}: {error.strerror}. Try --port"
        ) from None
    port = sockets[0].getsockname()[1]
    routes: list[Any] = [
        (r"/(|nights)", _Page),
        (r"/api/live", _Live),
        (r"/api/map", _Map),
        (r"/api/preview", _Preview),
        (r"/api/sequences", _Sequences),
        (r"/api/sequence", _Sequence),
        (r"/api/(goal|finish)", _Control),
        (r"/bokeh/(bokeh\.min\.js)", StaticFileHandler, {"path": static_path() / "js"}),
    ]
    folders: dict[str, Any] = {"static_path": _HERE / "static", "template_path": _HERE / "templates"}
    # The access log would hold the token.
    application = Application(
        routes, board=board, config=config, token=token, port=port, log_function=lambda _: None, **folders
    )
    HTTPServer(application, max_body_size=_LARGEST_BODY).add_sockets(sockets)
    for name in _PLOTS["live"]:
        embeddable(name)
    stopping = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    name = socket.gethostname() if host in ("0.0.0.0", "::", "") else f"[{host}]" if ":" in host else host
    announce(f"http://{name}:{port}/" + (f"?token={token}" if token and not config.dashboard.token else ""))
    await stopping.wait()
