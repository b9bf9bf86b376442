"""Tables for people. Text from headers stays text."""

from collections.abc import Mapping, Sequence
from typing import Any

from paco_stream.errors import printable

Rows = Sequence[Mapping[str, Any]]

DETECTION_COLUMNS = {
    "id": "{detection_id}",
    "night": "{night}",
    "target": "{target}",
    "S/N": "{snr:.1f}",
    "sep (px)": "{separation_px:.2f}",
    "sep (mas)": "{separation_mas:.1f} ± {separation_err_mas:.1f}",
    "PA (°)": "{position_angle_deg:.2f} ± {position_angle_err_deg:.2f}",
    "channel": "{channel}",
    "contrast": "{contrast:.2e}",
    "Δmag": "{delta_mag:.2f} ± {delta_mag_err:.2f}",
    "mark": "{mark}",
}
ERRORS_NOTE = "The errors are statistical. `paco-stream history` adds those of the centre, the pixel scale and north."
_OPTIONAL = ("id", "channel", "filter", "mark", "note", "failure")


def print_table(columns: Mapping[str, str], rows: Rows, if_empty: str) -> None:
    print(table_text(columns, rows, if_empty))


def table_text(columns: Mapping[str, str], rows: Rows, if_empty: str) -> str:
    """`columns` maps each heading to a template over a row. What is unknown shows as a dash."""
    cells = [list(columns), *([_cell(template, row) for template in columns.values()] for row in rows)]
    # A column that would say nothing.
    telling = [
        column for column in zip(*cells, strict=True) if column[0] not in _OPTIONAL or set(column[1:]) - {"-", "main"}
    ]
    cells = [list(line) for line in zip(*telling, strict=True)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip() for line in cells)
    return "\n".join(lines) if rows else if_empty


def _cell(template: str, row: Mapping[str, Any]) -> str:
    known, parts = {name: value for name, value in row.items() if value is not None}, []
    for part in template.split(" ± "):
        try:
            parts.append(printable(part.format_map(known)))
        except KeyError:
            break
    if parts[1:] and not float(parts[1]):
        parts[1] = f"<{parts[1][:-1]}1"
    return " ± ".join(parts) or "-"
