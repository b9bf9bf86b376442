"""Adds a sequence's accepted frames to each channel's PACO, co-added in equal groups once there are many."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from paco_stream.errors import InputError
from paco_stream.paco import Paco
from paco_stream.paco.kernels.layout import lay_out
from paco_stream.sky import wrapped_deg

_MOST_FRAMES = 512
_LONGEST_GROUP_S = 120
# What a refresh needs beside the co-moments and the frames.
_OTHER_IMAGES = 30
_LEAST_ROOM = 16


@dataclass(frozen=True)
class Exposure:
    images: list[NDArray[Any]]
    time: float
    angle_deg: float
    smear_deg: float
    integrations: int


@dataclass(frozen=True)
class Grouping:
    size: int
    """A power of two, so that a live sequence starts again only when it has doubled."""
    is_forced: bool
    """By the memory budget, which goes before any smear."""
    most_turn_deg: float = field(compare=False)
    longest_s: float = field(compare=False)

    @classmethod
    def of(cls, angles_deg: list[float], most_turn_deg: float, room: int) -> "Grouping":
        """`room` is the number of frames that the memory budget allows."""
        size, needed = (1 << max((len(angles_deg) - 1) // most, 0).bit_length() for most in (_MOST_FRAMES, room))
        step = (
            float(np.percentile(np.abs(np.diff(np.unwrap(angles_deg, period=360))), 90)) if max(size, needed) > 1 else 0
        )
        while size > 1 and size * step > most_turn_deg:
            size //= 2
        if needed > 1 and needed >= size:
            # A group still ends at a pause, in which the field has turned on.
            return cls(needed, True, max(most_turn_deg, 2 * needed * step), np.inf)
        return cls(size, False, most_turn_deg, _LONGEST_GROUP_S)


def room_for_frames(shape: tuple[int, int], pacos: list[Paco], memory_gb: float) -> int:
    """Raises InputError if the budget has no room for a useful sequence."""
    frame_bytes = 4 * shape[0] * shape[1] * len(pacos)
    images = len(lay_out(shape, pacos[0].patch_radius).lag_steps) + _OTHER_IMAGES
    if (room := int(memory_gb * 1e9 / frame_bytes) - images) < _LEAST_ROOM:
        needed = (images + 4 * _LEAST_ROOM) * frame_bytes / 1e9
        raise InputError(
            f"maps of {shape[1]} × {shape[0]} pixels do not fit in sequence.memory_gb = {memory_gb:g}: "
            f"raise it to {needed:.2g}, or set detection.outer_radius_mas or instrument.binning"
        )
    return room


class Stack:
    def __init__(self, pacos: list[Paco], grouping: Grouping) -> None:
        self._pacos, self.grouping = pacos, grouping
        self._group: list[Exposure] = []
        self.integrations = 0
        """In the statistics."""

    def add(self, exposure: Exposure) -> None:
        if self._group and (
            abs(self._turn_deg(exposure)) + exposure.smear_deg > self.grouping.most_turn_deg
            or abs(exposure.time - self._group[0].time) > self.grouping.longest_s
        ):
            self.close_group()
        self._group.append(exposure)
        if len(self._group) == self.grouping.size:
            self.close_group()

    def close_group(self) -> None:
        if not (group := self._group):
            return
        turns, weights = [self._turn_deg(each) for each in group], [each.integrations for each in group]
        angle, smear = group[0].angle_deg + np.average(turns, weights=weights), np.ptp(turns) + group[0].smear_deg
        for index, paco in enumerate(self._pacos):
            images = [each.images[index] for each in group]
            paco.add(np.average(images, axis=0, weights=weights) if group[1:] else images[0], angle, smear)
        self.integrations += sum(weights)
        self._group = []

    def _turn_deg(self, exposure: Exposure) -> float:
        return wrapped_deg(exposure.angle_deg - self._group[0].angle_deg)
