"""The live views."""

import contextlib
from typing import Annotated

from typer import Option

from paco_stream.cli import options

Publish = Annotated[
    str | None, Option("--daemon", metavar="ADDRESS", help="Its publish socket. Default: tcp://127.0.0.1:5555.")
]


def dashboard(
    config: options.ConfigFile = None,
    data_dir: options.DataDir = None,
    daemon: Publish = None,
    host: Annotated[str | None, Option(help="Where to listen. Default: 127.0.0.1. Any other needs a token.")] = None,
    port: Annotated[int | None, Option(help="Default: 5558. 0 picks a free one.")] = None,
) -> None:
    """Serve the control-room display, and past nights, to a browser."""
    from paco_stream.dashboard.server import serve

    settings = options.configure(
        config, data_dir, others={"network.publish": daemon, "dashboard.host": host, "dashboard.port": port}
    )
    serve(settings, lambda address: print(f"Dashboard at {address}", flush=True))


def monitor(config: options.ConfigFile = None, daemon: Publish = None) -> None:
    """Follow the verdict, the limits and the candidates in the terminal, or as plain lines into a pipe."""
    from rich.console import Console

    from paco_stream.wire.board import Board
    from paco_stream.workflows.monitor import monitor

    settings = options.configure(config, others={"network.publish": daemon})
    with Board(settings.network) as board, contextlib.suppress(KeyboardInterrupt):
        monitor(board, Console())
