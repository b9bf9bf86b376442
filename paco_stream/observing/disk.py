"""Writes files whole and in order. While the disk refuses them, they wait in memory."""

import contextlib
from collections import deque
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from paco_stream.errors import UnavailableError

Content = str | NDArray[Any]

_MOST_WAITING_BYTES = 2 << 30


class Disk:
    def __init__(self) -> None:
        self._queue: deque[tuple[Path, Content, bool]] = deque()
        self.problem: str | None = None

    @property
    def is_behind(self) -> bool:
        return bool(self._queue)

    def write(self, path: Path, content: Content) -> None:
        self._add(path, content, False)

    def append(self, path: Path, text: str) -> None:
        """After a failure, part of the text may be there twice."""
        self._add(path, text, True)

    def waiting(self, path: Path) -> Content | None:
        return next((content for each, content, _ in reversed(self._queue) if each == path), None)

    def refuse_if_far_behind(self, name: str) -> None:
        if sum(content.nbytes for _, content, _ in self._queue if not isinstance(content, str)) > _MOST_WAITING_BYTES:
            raise UnavailableError(f"{name}: it waits until there is room in data_dir")

    def catch_up(self) -> None:
        try:
            while self._queue:
                _put(*self._queue[0])
                self._queue.popleft()
        except OSError as error:
            self.problem = f"cannot write to data_dir ({error.strerror or 'the disk is full'}): frames wait in memory"
        else:
            self.problem = None

    def _add(self, path: Path, content: Content, is_appended: bool) -> None:
        self._queue.append((path, content, is_appended))
        if len(self._queue) == 1:
            self.catch_up()


def _put(path: Path, content: Content, is_appended: bool) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # A final pass may be reading an earlier copy.
    target = path if is_appended else path.with_name(f"{path.name}.partial")
    try:
        with target.open("ab" if is_appended else "wb") as file:
            if isinstance(content, str):
                file.write(content.encode())
            else:
                # Given a file, NumPy writes past Python's buffer, and does not report a failure to close it.
                np.lib.format.write_array_header_1_0(
                    file, np.lib.format.header_data_from_array_1_0(content := np.ascontiguousarray(content))
                )
                file.write(content.data)
    except OSError:
        with contextlib.suppress(OSError):
            if not is_appended:
                target.unlink()
        raise
    target.replace(path)
