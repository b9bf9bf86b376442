"""Commands for the morning after, and for years later."""

import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from paco_stream.cli import options
from paco_stream.cli.export import Format, deliver, encoded
from paco_stream.cli.printing import DETECTION_COLUMNS, table_text
from paco_stream.errors import InputError

_NO_HISTORY = "No detections with a date and a pixel scale."
_HISTORY_COLUMNS = (
    {"source": "{source}"}
    | {name: cell for name, cell in DETECTION_COLUMNS.items() if name not in ("target", "sep (px)", "contrast")}
    | {
        "sep (mas)": "{separation_mas:.1f} ± {separation_total_err_mas:.1f}",
        "PA (°)": "{position_angle_deg:.2f} ± {position_angle_total_err_deg:.2f}",
        "filter": "{filter}",
        "note": "{note}",
    }
)


def report(
    config: options.ConfigFile = None,
    data_dir: options.DataDir = None,
    night: Annotated[
        str | None, Option("--night", "--date", help="tonight, last or a date. Default: the latest.")
    ] = None,
    output: Annotated[Path | None, Option("--output", "-o", help="Default: reports/NIGHT.html in data_dir.")] = None,
) -> None:
    """Write a night's results as one self-contained HTML page."""
    from paco_stream.workflows.report import night_report

    settings = options.configure(config, data_dir)
    if (made := night_report(settings, night)) is None:
        print("No sequences with that night's date, so no report.")
        return
    path = output or settings.data_dir / "reports" / f"{made[0]}.html"
    path.parent.mkdir(parents=True, exist_ok=True)
    deliver(made[1].encode(), path)
    print(path)


def history(
    target: Annotated[str, Argument(help="The star. Letter case, spaces and underscores do not matter.")],
    config: options.ConfigFile = None,
    data_dir: options.DataDir = None,
    night: options.Nights = None,
    pm_ra: Annotated[float | None, Option(help="The star's proper motion in RA × cos(Dec), in mas a year.")] = None,
    pm_dec: Annotated[float | None, Option(help="And in Dec.")] = None,
    parallax: Annotated[float | None, Option(min=0, max=1000, help="In mas.")] = None,
    source: Annotated[int | None, Option(min=1, help="Only this one.")] = None,
    form: Annotated[
        Literal["table", "orbitize", "json", "csv", "ecsv", "fits", "votable"] | None, Option("--format")
    ] = None,
    output: options.Output = None,
) -> None:
    """Link a star's detections from night to night, and compare their motion with a background star's."""
    from paco_stream.store.filters import Filters
    from paco_stream.store.history import StarMotion, history_of
    from paco_stream.store.queries import Rows

    given = (pm_ra, pm_dec, parallax)
    if any(each is not None for each in given) and not all(each is not None and abs(each) < 2e4 for each in given):
        raise InputError("give all of --pm-ra, --pm-dec and --parallax, in mas a year and mas")
    motion = None if pm_ra is None else StarMotion(pm_ra, pm_dec or 0, parallax or 0)
    found = history_of(options.configure(config, data_dir), Filters(target=target, night=night), motion)
    rows = Rows(found.detections.columns, [row for row in found.detections.rows if source in (None, row["source"])])
    notes = [
        f"source {each.source}: {each.conclusion} (χ² for {each.freedom} degrees of freedom: "
        f"{each.background_chi2:.1f} as a background star, {each.comoving_chi2:.1f} at rest beside the target)"
        for each in found.comparisons
        if source in (None, each.source)
    ]
    if found.missing_errors and rows.rows:
        notes.append(f"The errors are too small: some reductions have no {', '.join(found.missing_errors)}.")
    if form == "orbitize":
        deliver(encoded(kept := found.for_orbitize(source), Format.CSV), output)
        if rows.rows and not kept.rows:
            notes.append("No rows: artefacts, background stars and detections without errors are left out.")
    elif (chosen := Format.chosen(form and Format(form), output)) is not Format.TABLE:
        deliver(encoded(rows, chosen), output, is_binary=chosen is Format.FITS)
    else:
        lines = [table_text(_HISTORY_COLUMNS, rows.rows, _NO_HISTORY), *notes, ""]
        return deliver("\n".join(lines).encode(), output)
    for note in notes if rows.rows else [_NO_HISTORY]:
        print(note, file=sys.stderr)


def mark(
    detection_id: Annotated[int, Argument(min=1, help="As `query detections` lists it.")],
    mark: Annotated[Literal["companion", "background", "artefact", "none"], Argument(case_sensitive=False)],
    note: Annotated[str | None, Option(help="Why.")] = None,
    config: options.ConfigFile = None,
    data_dir: options.DataDir = None,
) -> None:
    """Say what a detection is. The mark stays when its sequence is reduced again."""
    from paco_stream.store import database
    from paco_stream.store.marks import set_mark

    settings = options.configure(config, data_dir)
    # A mistyped folder must not gain an empty database.
    with database.reading(settings):
        pass
    with database.writing(settings) as engine:
        set_mark(engine, detection_id, None if mark == "none" else mark, note)
    print(f"detection {detection_id}: {'no mark' if mark == 'none' else mark}")


def migrate(config: options.ConfigFile = None, data_dir: options.DataDir = None) -> None:
    """Create the database, or bring it up to date. `watch` and `reduce` do so by themselves."""
    from paco_stream.store import database

    with database.writing(options.configure(config, data_dir)):
        print(f"The database has schema {database.REVISION}.")
