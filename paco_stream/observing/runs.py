"""Tells a few PSF or centring files from a run of them that is the observation itself."""

import math
from bisect import bisect
from dataclasses import replace
from itertools import groupby

import numpy as np

from paco_stream.config import target_key
from paco_stream.ingest.exposures import FileInfo
from paco_stream.observing.membership import nearly_equal, same_setup, same_target
from paco_stream.observing.spool import Spool

_LEAST_INTEGRATIONS, _LEAST_FILES, _LEAST_S = 8, 3, 480
_SAME_PLACE_PX = 3
_PAUSE_S = 3 * 3600


def as_science(info: FileInfo) -> FileInfo:
    """Spots make another set-up. An unsaturated star does not."""
    mode = info.camera.mode + (" with spots" if info.kind == "center" else "")
    return replace(info, kind="science", camera=info.camera.model_copy(update={"mode": mode}))


def sustained_run(info: FileInfo, others: list[FileInfo], spools: list[Spool], *, is_over: bool) -> list[FileInfo]:
    """The run of like files that `info` is in, if that is science. `is_over` says that no more files will come."""
    on_target = [spool for spool in spools if same_target(spool.info, info) and spool.info.filter == info.filter]
    if any(same_setup(spool, as_science(info)) and spool.info.shape == info.shape for spool in on_target):
        return [info] if info.kind == "center" or _belongs_with(on_target, info) else []
    if info.kind == "psf" and on_target:
        return []
    science = sorted(file.time for spool in on_target for file in spool.of_kind("science"))
    alike = sorted((other for other in others if _is_like(other, info)), key=lambda other: other.order)
    runs = (list(run) for _, run in groupby(alike, lambda other: bisect(science, other.order[0])))
    run = next(run for run in runs if any(other is info for other in run))
    if sum(other.count for other in run) < _LEAST_INTEGRATIONS:
        return []
    exposed_s = sum(other.count * (other.exposure_s or 0) for other in run)
    paced_s = len(run) * np.median(np.diff([other.order[0] for other in run])) if len(run) >= _LEAST_FILES else 0
    return run if max(exposed_s, paced_s) >= _LEAST_S or (is_over and not on_target) else []


def _belongs_with(spools: list[Spool], info: FileInfo) -> bool:
    """A bare star in the science's own set-up is a PSF only if the telescope was moved to show it."""
    files = [file for spool in spools if same_setup(spool, as_science(info)) for file in spool.of_kind("science")]
    is_in_place = any(math.dist(file.details.nod_px, info.details.nod_px) < _SAME_PLACE_PX for file in files)
    return is_in_place or 2 * sum(file.promoted or file.details.shows_psf for file in files) > len(files)


def _is_like(other: FileInfo, info: FileInfo) -> bool:
    return (
        other.may_be_science
        and (other.kind, other.camera, other.filter, other.shape) == (info.kind, info.camera, info.filter, info.shape)
        and target_key(other.target or "") == target_key(info.target or "")
        and nearly_equal(other.exposure_s, info.exposure_s)
        and abs(other.order[0] - info.order[0]) < _PAUSE_S
    )
