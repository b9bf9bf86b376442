"""Typed values out of a FITS header."""

import contextlib
import logging
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from astropy.io.fits import VerifyError

from paco_stream.errors import InputError
from paco_stream.sky import parse_degrees

_log = logging.getLogger(__name__)

_CLOCK_KEYS = ("TIME-OBS", "UTC-OBS", "UT", "UTC")
_MJD_ZERO = datetime(1858, 11, 17, tzinfo=UTC)


class Header:
    """A keyword that is absent or blank gives None, except from the methods that begin with `required`."""

    def __init__(self, cards: Mapping[str, Any], file_name: str) -> None:
        self._cards, self._file_name = cards, file_name

    def text(self, key: str) -> str | None:
        try:
            value = self._cards.get(key)
        except VerifyError:
            raise InputError(f"the card {key} cannot be parsed") from None
        return None if value is None else str(value).strip() or None

    def word(self, key: str) -> str:
        """In lower case, and empty if absent."""
        return (self.text(key) or "").lower()

    def require(self, *keys: str) -> None:
        if missing := [key for key in keys if self.text(key) is None]:
            raise InputError(f"the header has no {', '.join(missing)} keyword")

    def number(self, key: str) -> float | None:
        text = self.text(key)
        try:
            return None if text is None else float(text)
        except ValueError:
            raise InputError(f"{key} = {text!r} is not a number") from None

    def required_number(self, key: str, limit: float = 1e6) -> float:
        self.require(key)
        # Control systems write values such as −999 for one that they do not know.
        if not abs(value := self.number(key) or 0.0) <= limit:
            raise InputError(f"{key} = {value:g} lies beyond ±{limit:g}")
        return value

    def positive(self, key: str) -> float | None:
        value = self.number(key)
        if value is not None and not 0 < value < 1e6:
            raise InputError(f"{key} = {value} must be above 0 and below a million")
        return value

    def required_positive(self, key: str) -> float:
        self.require(key)
        return self.positive(key) or 0.0

    def required_time(self, key: str, clock_key: str | None = None) -> datetime:
        """DATE-OBS may be a date alone, if another keyword has the time of day."""
        self.require(key)
        text = self.text(key) or ""
        if key == "DATE-OBS" and ":" not in text:
            clocks = (self.text(each) or "" for each in ([clock_key] if clock_key else _CLOCK_KEYS))
            if clock := next((each for each in clocks if ":" in each), None):
                text = f"{text}T{clock}"
            elif mjd := self.positive("MJD-OBS"):
                return _MJD_ZERO + timedelta(days=mjd)
        if (time := _parse_time(text)) is None:
            raise InputError(f"{key} = {text!r} is not a date and time such as 2027-01-31T02:30:00")
        return time

    def time(self, key: str) -> datetime | None:
        """A bad one is left out, and does not cost the frame."""
        try:
            return self.required_time(key) if self.text(key) else None
        except InputError as error:
            self._leave_out(error)
            return None

    def degrees(self, key: str, *, limit: float = 360, hours: bool = False) -> float | None:
        """Decimal or sexagesimal. A bad one is left out, and does not cost the frame."""
        text = self.text(key)
        try:
            return None if text is None else parse_degrees(text, key, limit=limit, hours=hours)
        except InputError as error:
            self._leave_out(error)
            return None

    def _leave_out(self, fault: InputError) -> None:
        _log.warning("%s: %s, and is left out", self._file_name, fault)


def _parse_time(text: str) -> datetime | None:
    day, _, clock = text.upper().removesuffix("UTC").strip().replace(" ", "T", 1).partition("T")
    # The second is the FITS standard's form until 1998.
    for form in ("%Y/%m/%d", "%d/%m/%y"):
        with contextlib.suppress(ValueError):
            day = datetime.strptime(day, form).replace(tzinfo=UTC).date().isoformat()
    try:
        time = datetime.fromisoformat(f"{day}T{'0' * (clock.find(':') == 1)}{clock}")
    except ValueError:
        return None
    return time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC) if ":" in clock else None
