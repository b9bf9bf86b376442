"""Adds a sequence's accepted frames to each channel's PACO, co-added in equal groups once there are many."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from paco_stream.paco import Paco

_MOST_FRAMES = 512
_LONGEST_GROUP_S = 120


@dataclass(frozen=True)
class Exposure:
    images: list[NDArray[Any]]
    time: float
    angle_deg: float
    smear_deg: float
    integrations: int


def group_size(frames: int) -> int:
    """A power of two, so that a live sequence starts again only when it has doubled."""
    return 1 << max((frames - 1) // _MOST_FRAMES, 0).bit_length()


class Stack:
    def __init__(self, pacos: list[Paco], size: int, most_turn_deg: float) -> None:
        self._pacos, self.size, self._most_turn_deg = pacos, size, most_turn_deg
        self._group: list[Exposure] = []
        self.integrations = 0
        """In the statistics."""

    def add(self, exposure: Exposure) -> None:
        if self._group and (
            abs(self._turn_deg(exposure)) + exposure.smear_deg > self._most_turn_deg
            or abs(exposure.time - self._group[0].time) > _LONGEST_GROUP_S
        ):
            self.close_group()
        self._group.append(exposure)
        if len(self._group) == self.size:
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
        return (exposure.angle_deg - self._group[0].angle_deg + 180) % 360 - 180
