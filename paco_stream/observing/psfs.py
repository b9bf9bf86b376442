"""Turns a sequence's PSF files into its star."""

from collections.abc import Callable

import numpy as np

from paco_stream.errors import InputError
from paco_stream.observing.settings import Settings
from paco_stream.observing.spool import Spool, SpooledFile
from paco_stream.observing.star import PsfSample, Star
from paco_stream.paco import Psf
from paco_stream.values import Doubles


def star_of(
    spool: Spool,
    settings: Settings,
    science: SpooledFile,
    files: list[SpooledFile],
    channel: int,
    planes_of: Callable[[SpooledFile], list[Doubles]],
) -> tuple[Star | None, list[str]]:
    """And what is wrong with the files. `planes_of` calibrates one, or raises InputError."""
    if (given := settings.psf) is not None:
        has_channels = given.ndim > 2 and len(given) == len(spool.camera.channels) > 1
        image = (given[channel] if has_channels else given) / science.details.summed
        return Star([PsfSample("", None, list(image.reshape(-1, *image.shape[-2:])))]), []
    samples, notes = [], []
    if spool.camera.raw:
        # One that was exposed like the science may be the star slipping out from behind the coronagraph.
        files = [
            file
            for file in files
            if (file.integration_s, file.details.nd) != (science.integration_s, science.details.nd)
        ] or files
    for file in {file.arrays: file for file in files}.values():
        try:
            scale = _scale(spool, settings, file, science, channel)
            planes = [scale * plane for plane in planes_of(file)]
            Psf(planes)
        except InputError as error:
            notes.append(f"{file.path.name} is not used: {error}")
        else:
            samples.append(PsfSample(file.path.name, file.time if file.start and science.start else None, planes))
    if not samples:
        return None, notes
    star = Star(samples)
    if star.left_out:
        notes.append(f"the PSF files disagree in flux, so contrasts may be wrong: {', '.join(star.left_out)} not used")
    return star, notes


def _scale(spool: Spool, settings: Settings, file: SpooledFile, science: SpooledFile, channel: int) -> float:
    given = settings.config.instrument
    if file.kind == "science":
        return 1.0
    if "psf_scale" in given.model_fields_set:
        return given.psf_scale * file.details.summed / science.details.summed
    known = spool.camera.channels[channel].nd_transmission | given.nd_transmission

    def passed(name: str | None) -> float:
        if name is None or file.details.nd == science.details.nd:
            return 1.0
        if (share := {key.lower(): value for key, value in known.items()}.get(name.lower())) is None:
            raise InputError(f"the transmission of {name} is unknown: give it in instrument.nd_transmission")
        return share

    exposures = (
        np.divide(science.integration_s, file.integration_s) if science.integration_s and file.integration_s else 1
    )
    return float(exposures) * passed(science.details.nd) / passed(file.details.nd)
