"""What the headers of ESO's instruments have in common."""

from datetime import timedelta
from typing import Any

from paco_stream.ingest.exposures import RawFile
from paco_stream.ingest.header import Header
from paco_stream.sky import OBSERVATORIES

APERTURE_M = 8.0


def is_raw(header: Header, instrument: str) -> bool:
    """Reduced frames often keep their instrument's header, and gain a PARANG."""
    return header.word("INSTRUME") == instrument and header.text("PARANG") is None


def target(header: Header) -> str | None:
    named = header.text("ESO OBS TARG NAME")
    return named if named and named.lower() != "no name" else header.text("OBJECT")


def tags(header: Header, key: str) -> set[str]:
    return {tag.strip() for tag in header.word(key).split(",")}


def common_fields(file: RawFile) -> dict[str, Any]:
    """Those of a `FileInfo`."""
    header = file.header
    began, planned_s = header.time("ESO OBS START"), header.number("ESO OBS EXECTIME")
    latitude, longitude = OBSERVATORIES["paranal"]
    return {
        "path": file.path,
        "start": header.required_time("DATE-OBS"),
        "shape": file.shape,
        "ra_deg": header.degrees("RA", hours=True),
        "dec_deg": header.degrees("DEC", limit=90),
        "latitude_deg": header.degrees("ESO TEL GEOLAT", limit=90) or latitude,
        "longitude_deg": header.degrees("ESO TEL GEOLON") or longitude,
        "planned_end": began + timedelta(seconds=planned_s) if began and planned_s else None,
    }


def seconds_per_integration(header: Header, end_key: str, integration_s: float) -> float:
    """Overheads included. `end_key` has the time at which the file was written."""
    span = (header.required_time(end_key) - header.required_time("DATE-OBS")).total_seconds()
    interval = span / header.required_positive("ESO DET NDIT")
    # Far beyond any read-out, the file was held up on its way to the disk.
    return interval if integration_s <= interval <= 3 * integration_s + 60 else integration_s
