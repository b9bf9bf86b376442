"""Tables for people and for programs. Text from headers stays text in each."""

import csv
import json
import sys
from collections.abc import Mapping, Sequence
from datetime import date, datetime
from enum import StrEnum
from typing import Any

Rows = Sequence[Mapping[str, Any]]

DETECTION_COLUMNS = {
    "night": "{night}",
    "target": "{target}",
    "S/N": "{snr:.1f}",
    "sep (px)": "{separation_px:.2f}",
    "sep (mas)": "{separation_mas:.1f} ± {separation_err_mas:.1f}",
    "PA (°)": "{position_angle_deg:.2f} ± {position_angle_err_deg:.2f}",
    "channel": "{channel}",
    "contrast": "{contrast:.2e}",
    "Δmag": "{delta_mag:.2f} ± {delta_mag_err:.2f}",
}
_UNITS = {"_mas": "mas", "_deg": "deg", "_px": "pix", "_s": "s", "_mag": "mag", "_mag_err": "mag"}


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"
    ECSV = "ecsv"


def printable(text: str) -> str:
    """Without the characters that would steer a terminal."""
    return "".join(character if character.isprintable() else "?" for character in text)


def print_table(columns: Mapping[str, str], rows: Rows, if_empty: str) -> None:
    """`columns` maps each heading to a template over a row. What is unknown shows as a dash."""
    cells = [list(columns), *([_cell(template, row) for template in columns.values()] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip() for line in cells)
    print("\n".join(lines) if rows else if_empty)


def _cell(template: str, row: Mapping[str, Any]) -> str:
    known, parts = {name: value for name, value in row.items() if value is not None}, []
    for part in template.split(" ± "):
        try:
            parts.append(printable(part.format_map(known)))
        except KeyError:
            break
    return " ± ".join(parts) or "-"


def print_data(columns: Mapping[str, type], rows: Rows, form: Format) -> None:
    plain = [{name: _plain(value) for name, value in row.items()} for row in rows]
    if form is Format.JSON:
        print(json.dumps(plain, indent=2, allow_nan=False))
    elif form is Format.CSV:
        writer = csv.DictWriter(sys.stdout, list(columns), lineterminator="\n")
        writer.writeheader()
        writer.writerows({name: _no_formula(value) for name, value in row.items()} for row in plain)
    else:
        from astropy.table import MaskedColumn, Table

        table = Table()
        for name, kind in columns.items():
            values, stored = [row[name] for row in plain], kind if kind in (int, float, bool) else str
            unit = next((unit for ending, unit in _UNITS.items() if name.endswith(ending)), None)
            filled = [stored() if value is None else value for value in values]
            table[name] = MaskedColumn(filled, mask=[value is None for value in values], dtype=stored, unit=unit)
        table.write(sys.stdout, format="ascii.ecsv")


def _plain(value: Any) -> Any:
    if isinstance(value, datetime):
        return f"{value.isoformat()}Z"
    return value.isoformat() if isinstance(value, date) else value


def _no_formula(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value
