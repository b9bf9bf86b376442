"""The frames that the user has asked to leave out."""

import re
from fnmatch import fnmatchcase

from paco_stream.observing.spool import SpooledFrame

_PLANES = re.compile(r"(?P<name>.+\.\w+)\[(?P<first>\d+)(?:-(?P<last>\d+))?\]")


def excluded_by(frame: SpooledFrame, patterns: tuple[str, ...]) -> str | None:
    """The first pattern that names the frame's file and, if it lists planes, one of those in the frame."""
    for pattern in patterns:
        name, first, last = pattern, 0, frame.plane
        if parts := _PLANES.fullmatch(pattern):
            name, first, last = parts["name"], int(parts["first"]), int(parts["last"] or parts["first"])
        is_named = name == frame.path.name or fnmatchcase(str(frame.path), name if name[:1] == "/" else f"*/{name}")
        if is_named and first < frame.plane + frame.count and frame.plane <= last:
            return pattern
    return None
