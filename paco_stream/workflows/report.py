"""A night's results as one HTML page that needs no other file."""

import base64
import io
from collections import defaultdict
from datetime import date
from itertools import groupby

from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure

from paco_stream.config import Config
from paco_stream.errors import InputError
from paco_stream.store import queries
from paco_stream.store.filters import Filters
from paco_stream.store.products import read_snr
from paco_stream.store.queries import Row
from paco_stream.workflows.figures import draw_cutout, draw_growth, draw_summary

_MOST_CUTOUTS = 60


def night_report(config: Config, night: str | None) -> tuple[date, str] | None:
    """The night and its page, or None if it has no sequence. By default, the latest night in the database."""
    nights = queries.find_nights(config, Filters(night=night or "0001-01-01.."), 2).rows
    if not nights:
        return None
    if night and night.lower() != "tonight" and len(nights) > 1:
        raise InputError("a report is of one night: give tonight, last, or a date such as 2027-01-31")
    filters = Filters(night=nights[-1]["night"])
    detections, curves, verdicts, rejected = (
        _by_sequence(found.rows)
        for found in (
            queries.with_all_fluxes(config, queries.find_detections(config, filters)),
            queries.find_curves(config, filters),
            queries.find_verdicts(config, filters),
            queries.find_rejected_frames(config, filters),
        )
    )
    depths = _by_sequence(queries.find_limits(config, [500], filters).rows)
    sections = []
    for sequence in queries.find_sequences(config, filters).rows:
        key, snr = sequence["sequence_id"], read_snr(config.data_dir, sequence["products"])
        for found in detections[key][:_MOST_CUTOUTS]:
            found["cutout"] = None if snr is None else _inline(draw_cutout(snr, found))
        growth = draw_growth(verdicts[key])
        sections.append(
            sequence
            | {
                "summary": sequence["reduction_id"]
                and _inline(draw_summary(sequence, snr, curves[key], detections[key])),
                "growth": growth and _inline(growth),
                "depths": depths[key],
                "detections": detections[key],
                "verdicts": [next(same) for _, same in groupby(verdicts[key], lambda verdict: verdict["state"])],
                "rejected": rejected[key],
            }
        )
    pages = Environment(
        loader=PackageLoader("paco_stream.workflows"), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    pages.filters["show"] = lambda value, form="": "–" if value is None else format(value, form)
    return nights[-1]["night"], pages.get_template("report.html").render(night=nights[-1], sequences=sections)


def _by_sequence(rows: list[Row]) -> dict[str, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row["sequence_id"]].append(row)
    return groups


def _inline(figure: Figure) -> str:
    figure.savefig(picture := io.BytesIO(), format="png")
    return f"data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}"
