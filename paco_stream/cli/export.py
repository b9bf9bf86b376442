"""Tables for programs. Text from headers stays text in each."""

import csv
import io
import json
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any

from paco_stream.errors import InputError

if TYPE_CHECKING:
    from paco_stream.store.queries import Rows


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"
    ECSV = "ecsv"
    FITS = "fits"
    VOTABLE = "votable"

    @classmethod
    def chosen(cls, given: "Format | None", output: Path | None) -> "Format":
        if given or output is None:
            return given or cls.TABLE
        suffix = output.suffix.lower().lstrip(".")
        try:
            return cls({"xml": "votable", "vot": "votable", "txt": "table"}.get(suffix, suffix))
        except ValueError:
            raise InputError(
                f"cannot tell the format of {output.name}: give --format, one of {', '.join(cls)}"
            ) from None


def encoded(found: "Rows", form: Format) -> bytes:
    from paco_stream.store.queries import plain

    text = io.StringIO()
    if form is Format.JSON:
        return json.dumps(found.rows, indent=2, allow_nan=False, default=plain).encode() + b"\n"
    if form is Format.CSV:
        writer = csv.DictWriter(text, list(found.columns), lineterminator="\n")
        writer.writeheader()
        writer.writerows({name: _no_formula(plain(value)) for name, value in row.items()} for row in found.rows)
        return text.getvalue().encode()
    from paco_stream.store.archive import as_table

    table, binary = as_table(found), io.BytesIO()
    if form is Format.ECSV:
        table.write(text, format="ascii.ecsv")
        return text.getvalue().encode()
    for name in (name for name, column in table.columns.items() if column.dtype.kind == "U" and form is Format.FITS):
        # FITS has only ASCII.
        table[name] = [value.encode("unicode_escape") for value in table[name].filled("")] or table[name]
    table.write(binary, format=form.value)
    return binary.getvalue()


def deliver(content: bytes, output: Path | None, *, is_binary: bool = False) -> None:
    """Never replaces a FITS file, which might be a raw one."""
    if output:
        from paco_stream.ingest.fits_file import is_fits_name

        if output.exists() and (is_binary or is_fits_name(output.name)):
            raise InputError(f"{output} is a FITS file, and is not replaced: remove it, or choose another name")
        output.write_bytes(content)
    elif is_binary and sys.stdout.isatty():
        raise InputError("a FITS table is not for a terminal: give --output FILE")
    else:
        sys.stdout.buffer.write(content)


def _no_formula(value: Any) -> Any:
    is_formula = isinstance(value, str) and (
        value.lstrip().startswith(("=", "+", "-", "@")) or value[:1] in ("\t", "\r")
    )
    return f"'{value}" if is_formula else value
