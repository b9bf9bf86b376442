"""The kinds of value that the configuration holds."""

import re
from datetime import UTC, datetime
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, ValidationInfo


def _from_file_folder(path: Path, info: ValidationInfo) -> Path:
    return (Path(info.context or ".") / path.expanduser()).absolute()


def _checked_address(address: str) -> str:
    if address.startswith("ipc://"):
        return address
    if (
        not (parts := re.fullmatch(r"tcp://(?P<host>[\w.-]+|\*):(?P<port>\*|\d{1,5})", address))
        or int(parts["port"].replace("*", "0")) > 65535
    ):
        raise ValueError(f"{address!r} is not of the form tcp://127.0.0.1:5555")
    return f"tcp://{ {'localhost': '127.0.0.1', '*': '0.0.0.0'}.get(parts['host'], parts['host']) }:{parts['port']}"


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


def _in_utc(time: datetime) -> datetime:
    if not 1900 < time.year < 3000:
        raise ValueError(f"the year {time.year} is not one to observe in")
    return time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC)


def target_key(name: str) -> str:
    """Equal for names that differ only in letter case, spaces or underscores."""
    return "".join(name.replace("_", " ").casefold().split())


LocalPath = Annotated[Path, AfterValidator(_from_file_folder)]
Address = Annotated[str, AfterValidator(_checked_address)]
Error = Annotated[float, Field(ge=0)] | None
UtcTime = Annotated[datetime, AfterValidator(_in_utc)]
Calibration = Literal["psf", "center", "sky", "flat"]
Kind = Literal["science", "psf", "center", "sky", "dark", "flat"]
