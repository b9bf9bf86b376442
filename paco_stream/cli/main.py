"""The `paco-stream` command."""

import atexit
import gc
import sys
import threading
from typing import Annotated

import typer

from paco_stream.cli import admin, archive, control, observe, offline, query, synthetic, views
from paco_stream.errors import PacoStreamError, printable

_IMPORTING_S = 1.5

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    observe.watch,
    observe.demo,
    views.dashboard,
    views.monitor,
    control.status,
    control.goal,
    control.finish,
    offline.reduce,
    admin.check,
    admin.keys,
    archive.report,
    archive.history,
    archive.mark,
    archive.migrate,
    offline.validate,
    offline.plan,
    synthetic.simulate,
    synthetic.replay,
):
    app.command()(command)
app.add_typer(query.app, name="query")


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("paco-stream"))
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Live PACO detection maps and contrast for direct imaging of exoplanets."""


def main() -> None:
    # Imports make many objects and no garbage, and looking through them would slow a start by a tenth.
    gc.disable()
    resuming = threading.Timer(_IMPORTING_S, gc.enable)
    resuming.daemon = True
    resuming.start()
    # Nor need the interpreter look through them as it exits.
    atexit.register(gc.freeze)
    try:
        app(prog_name="paco-stream")
    except (PacoStreamError, OSError) as error:
        sys.exit("\n".join(map(printable, f"error: {error}".splitlines())))
