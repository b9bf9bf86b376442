"""Averages the integrations of a fast camera, without the odd ones out."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from paco_stream.calibration.resampling import binned
from paco_stream.ingest.exposures import FileInfo

_SMEAR_FWHM = 0.5
# However small the field, any sequence that turns enough to be of use keeps dozens of frames.
_MOST_TURN_DEG = 0.25
_LEAST_GROUPS = 4
_LEAST_TO_JUDGE, _ODD = 5, 4.0
_MOST_BYTES = 256 << 20


@dataclass(frozen=True)
class Coadd:
    pixels: NDArray[Any]
    first: int
    """The first plane in it."""
    count: int
    dropped: tuple[int, ...] = ()
    """The planes of its group that it leaves out."""
    mid_time: datetime | None = None
    angle_deg: float = 0.0


def most_turn_deg(radius_px: float, fwhm_px: float) -> float:
    """The rotation that frames may be co-added over."""
    return min(float(np.degrees(_SMEAR_FWHM * fwhm_px / radius_px)), _MOST_TURN_DEG)


def science_coadds(info: FileInfo, planes: Iterator[NDArray[Any]], most_s: float, fwhm_px: float) -> Iterator[Coadd]:
    """In groups of equal size, as far as the count divides."""
    angles, camera = np.unwrap(info.angles_deg, period=360), info.camera
    step = float(np.abs(np.diff(angles)).max(initial=1e-9))
    turn = most_turn_deg(camera.field_radius_px or min(info.shape) / 2, camera.channels[0].fwhm_px or fwhm_px)
    size = min(most_s / (info.exposure_s or np.inf), turn / max(step, 1e-9), info.count / _LEAST_GROUPS, _most(info))
    for group in np.array_split(np.arange(info.count), -(-info.count // max(int(size), 1))):
        pixels, usable = _mean(list(islice(planes, len(group))))
        kept, (first, last) = group[usable], (info.mid_time(group[0]), info.mid_time(group[-1]))
        share = (kept.mean() - group[0]) / max(len(group) - 1, 1)
        yield Coadd(
            pixels,
            first=int(kept[0]),
            count=len(kept),
            dropped=tuple(group[~usable].tolist()),
            mid_time=first + (last - first) * share if first and last else None,
            angle_deg=float(info.angles_deg[kept[0]] + (angles[kept] - angles[kept[0]]).mean()),
        )


def calibration_coadd(info: FileInfo, planes: Iterator[NDArray[Any]]) -> Coadd:
    """The whole file."""
    total, count = np.zeros(info.shape), 0
    while batch := list(islice(planes, _most(info))):
        pixels, usable = _mean(batch)
        total += pixels * usable.sum()
        count += int(usable.sum())
    return Coadd((total / count).astype(pixels.dtype), 0, count)


def _most(info: FileInfo) -> int:
    return max(_MOST_BYTES // (4 * info.shape[0] * info.shape[1]), 1)


def _mean(planes: list[NDArray[Any]]) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Leaves out planes that differ from the others far more than those differ among themselves."""
    usable = np.ones(len(planes), bool)
    if len(planes) == 1:
        return planes[0], usable
    if len(planes) >= _LEAST_TO_JUDGE:
        coarse = np.nan_to_num([binned(plane, 4).ravel() for plane in planes])
        # The level of a thermal background wavers harmlessly.
        coarse -= coarse.mean(axis=1, keepdims=True)
        distances = np.linalg.norm(coarse - np.partition(coarse, len(planes) // 2, axis=0)[len(planes) // 2], axis=1)
        usable = distances <= _ODD * np.median(distances)
    total = np.zeros(planes[0].shape)
    for plane in (plane for plane, good in zip(planes, usable, strict=True) if good):
        total += plane
    return (total / usable.sum()).astype(planes[0].dtype), usable
