"""The `paco-stream` command."""

import sys
from typing import Annotated

import typer

from paco_stream.cli import admin, archive, control, observe, offline, query, synthetic, views
from paco_stream.errors import PacoStreamError, printable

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
    try:
        app(prog_name="paco-stream")
    except (PacoStreamError, OSError) as error:
        sys.exit("\n".join(map(printable, f"error: {error}".splitlines())))
