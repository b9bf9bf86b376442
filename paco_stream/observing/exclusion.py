"""The frames that the user has asked to leave out."""

import math
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path

from paco_stream.observing.spool import SpooledFrame, as_written

_PLANES = re.compile(r"(?P<name>.+\.\w+)\[(?P<first>\d+)(?:-(?P<last>\d+))?\]")


def excluded_by(frame: SpooledFrame, patterns: tuple[str, ...]) -> str | None:
    """The first pattern that names the frame's file and, if it lists planes, one of those in the frame."""
    for pattern in patterns:
        if any(matches(pattern, path, frame.planes) for path in {frame.path, as_written(frame.path)}):
            return pattern
    return None


def matches(pattern: str, path: Path, planes: Iterable[int]) -> bool:
    name, first, last = pattern, 0, math.inf
    if parts := _PLANES.fullmatch(pattern):
        name, first, last = parts["name"], int(parts["first"]), int(parts["last"] or parts["first"])
    is_named = name == path.name or fnmatchcase(str(path), name if name[:1] == "/" else f"*/{name}")
    return is_named and any(first <= plane <= last for plane in planes)
