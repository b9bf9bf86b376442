"""Commands that read the database."""

from typing import TYPE_CHECKING, Annotated

from typer import Option, Typer

from paco_stream.cli import options
from paco_stream.cli.printing import DETECTION_COLUMNS, Format, print_data, print_table

if TYPE_CHECKING:
    from paco_stream.store.queries import Rows

app = Typer(no_args_is_help=True, help="List the current results in the database.")

Target = Annotated[str | None, Option(help="Letter case, spaces and underscores do not matter.")]
Form = Annotated[Format, Option("--format", help="All but the table have every column.")]

_SEQUENCE_COLUMNS = {
    "night": "{night}",
    "target": "{target}",
    "frames": "{n_frames}",
    "rejected": "{n_rejected}",
    "rotation (°)": "{rotation_deg:.1f}",
    "detections": "{n_detections}",
    "products": "{products}",
}


@app.command()
def detections(
    config: options.ConfigFile = None,
    data_dir: options.DataDir = None,
    night: options.Night = None,
    target: Target = None,
    form: Form = Format.TABLE,
) -> None:
    """Final detections and their estimates."""
    from paco_stream.store.queries import find_detections

    _show(
        find_detections(options.configure(config, data_dir), night=night, target=target),
        DETECTION_COLUMNS,
        form,
        "No detections.",
    )


@app.command()
def sequences(
    config: options.ConfigFile = None,
    data_dir: options.DataDir = None,
    night: options.Night = None,
    target: Target = None,
    form: Form = Format.TABLE,
) -> None:
    """Sequences and their current reductions."""
    from paco_stream.store.queries import find_sequences

    _show(
        find_sequences(options.configure(config, data_dir), night=night, target=target),
        _SEQUENCE_COLUMNS,
        form,
        "No sequences.",
    )


def _show(found: "Rows", readable: dict[str, str], form: Format, if_empty: str) -> None:
    if form is Format.TABLE:
        print_table(readable, found.rows, if_empty)
    else:
        print_data(found.columns, found.rows, form)
