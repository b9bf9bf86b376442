"""Commands that search the database."""

import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option, Typer

from paco_stream.cli import options
from paco_stream.cli.export import Format, deliver, encoded
from paco_stream.cli.printing import DETECTION_COLUMNS, ERRORS_NOTE, table_text

if TYPE_CHECKING:
    from paco_stream.config import Config
    from paco_stream.store.filters import Filters
    from paco_stream.store.queries import Rows

app = Typer(no_args_is_help=True, help="Search the current results in the database.")

_TABLE_ROWS = 200
_SETUP_COLUMNS = {"night": "{night}", "target": "{target}", "instrument": "{instrument}", "filter": "{filter}"}
_COUNT_COLUMNS = {"frames": "{n_frames}", "rejected": "{n_rejected}", "detections": "{n_detections}"}


@dataclass(frozen=True)
class Search:
    """The options that every query takes."""

    config: options.ConfigFile = None
    data_dir: options.DataDir = None
    night: options.Nights = None
    target: Annotated[str | None, Option(help="Letter case, spaces and underscores do not matter.")] = None
    cone: Annotated[str | None, Option(metavar="RA,DEC,RADIUS", help="Such as 05:47:17,-51:03:59,2arcmin.")] = None
    instrument: Annotated[str | None, Option(help="Such as irdis.")] = None
    filter: Annotated[str | None, Option(help="Such as DB_H23.")] = None
    min_snr: Annotated[float | None, Option(help="Of a detection.")] = None
    min_separation: Annotated[str | None, Option(metavar="ANGLE", help="Such as 300mas or 0.3arcsec.")] = None
    max_separation: Annotated[str | None, Option(metavar="ANGLE")] = None
    min_contrast: Annotated[float | None, Option(help="A flux ratio, such as 1e-5.")] = None
    max_contrast: Annotated[float | None, Option(help="For limits: those at least this deep.")] = None
    limit: Annotated[
        int | None, Option(min=1, max=10**9, help="Only the latest rows. Default: 200 for the table, else all.")
    ] = None
    form: Annotated[Format | None, Option("--format", help="All but the table have every column.")] = None
    output: options.Output = None

    @property
    def settings(self) -> "Config":
        return options.configure(self.config, self.data_dir)

    @property
    def filters(self) -> "Filters":
        from paco_stream.store.filters import Filters

        return Filters(**{each.name: getattr(self, each.name, None) for each in fields(Filters)})

    @property
    def format(self) -> Format:
        return Format.chosen(self.form, self.output)

    @property
    def latest(self) -> int | None:
        return self.limit or (_TABLE_ROWS if self.format is Format.TABLE else None)

    def show(self, found: "Rows", readable: dict[str, str], what: str) -> None:
        if self.format is Format.TABLE:
            deliver(f"{table_text(readable, found.rows, f'No {what}.')}\n".encode(), self.output)
        else:
            deliver(encoded(found, self.format), self.output, is_binary=self.format is Format.FITS)
        if self.format is not Format.TABLE and not found.rows:
            print(f"No {what}.", file=sys.stderr)
        if self.limit is None and len(found.rows) == self.latest:
            print(
                f"These are the latest {self.latest} rows. For more, give --limit or another --format.", file=sys.stderr
            )


def _command(function: Callable[..., None]) -> None:
    """Registers a command whose first parameter stands for all of `Search`'s options."""
    shared, (_, *own) = inspect.signature(Search).parameters, inspect.signature(function).parameters.values()

    def command(**given: Any) -> None:
        function(Search(**{name: given.pop(name) for name in shared}), **given)

    command.__signature__ = inspect.Signature([*own, *shared.values()])  # type: ignore[attr-defined]
    app.command(function.__name__, help=function.__doc__)(command)


@_command
def detections(
    search: Search,
    each_channel: Annotated[bool, Option("--each-channel", help="A row for each channel's flux.")] = False,
) -> None:
    """Final detections and their estimates."""
    from paco_stream.store.queries import find_detections, with_all_fluxes

    found = find_detections(search.settings, search.filters, search.latest, each_channel=each_channel)
    search.show(
        with_all_fluxes(search.settings, found) if search.format is Format.JSON else found,
        DETECTION_COLUMNS | ({"S/N": "{channel_snr:.1f}"} if each_channel else {}),
        "detections",
    )
    if found.rows and search.format is Format.TABLE:
        print(ERRORS_NOTE, file=sys.stderr)


@_command
def sequences(search: Search) -> None:
    """Sequences and their current reductions. S/N, separation and contrast ask for such a detection."""
    from paco_stream.store.queries import find_sequences

    readable = (
        _SETUP_COLUMNS
        | _COUNT_COLUMNS
        | {"rotation (°)": "{rotation_deg:.1f}", "products": "{products}", "failure": "{failure}"}
    )
    search.show(find_sequences(search.settings, search.filters, search.latest), readable, "sequences")


@_command
def limits(
    search: Search,
    at: Annotated[list[str] | None, Option(metavar="ANGLE", help="Repeat for several. Default: 500mas.")] = None,
    curve: Annotated[bool, Option("--curve", help="Every point of each contrast curve instead.")] = False,
) -> None:
    """How deep each sequence went, with or without a detection."""
    from paco_stream.store.queries import find_curves, find_limits

    if not at and (curve or search.min_separation or search.max_separation):
        found = find_curves(search.settings, search.filters, search.latest)
    else:
        found = find_limits(search.settings, [] if curve else at or ["500mas"], search.filters, search.latest)
    depth = {
        "channel": "{channel}",
        **({"sep (px)": "{separation_px:.0f}"} if "separation_px" in found.columns else {}),
        "sep (mas)": "{separation_mas:.0f}",
        "limit": "{contrast:.2e}",
        "Δmag": "{delta_mag:.2f}",
    }
    search.show(found, _SETUP_COLUMNS | depth | {"detections": "{n_detections}"}, "limits")
    if at and found.rows and not any(row["contrast"] for row in found.rows):
        hints = "One with no unit counts as mas, and a sequence with no pixel scale has only its --curve."
        print(f"No limit was measured at that separation. {hints}", file=sys.stderr)


@_command
def nights(search: Search) -> None:
    """Totals for each night."""
    from paco_stream.store.queries import find_nights

    readable = {
        "night": "{night}",
        "targets": "{n_targets}",
        "sequences": "{n_sequences}",
        "exposure (s)": "{exposure_s:.0f}",
    }
    search.show(find_nights(search.settings, search.filters, search.latest), readable | _COUNT_COLUMNS, "nights")
