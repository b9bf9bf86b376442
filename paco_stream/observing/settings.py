"""The configuration, with the files that it names already read."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from paco_stream.calibration.backgrounds import normalised
from paco_stream.calibration.resampling import sources_of
from paco_stream.config import Config
from paco_stream.errors import InputError
from paco_stream.ingest.fits_file import read_image
from paco_stream.paco import Psf
from paco_stream.values import Coronagraph, Doubles, Floats, Mask


@dataclass(frozen=True)
class Settings:
    config: Config
    psf: Doubles | None = None
    """Scaled to one science frame."""
    flat: Floats | None = None
    bad_pixels: Mask | None = None
    undistort: tuple[Doubles, Doubles] | None = None
    """For each true pixel, how far from it in x and y the detector shows it."""

    @classmethod
    def load(cls, config: Config) -> "Settings":
        """Raises InputError if a file cannot be used."""
        given = config.instrument

        def read(path: Path) -> Doubles:
            return read_image(path)[..., :: -1 if given.mirror else 1]

        def read_frame(path: Path) -> Doubles:
            if (image := np.squeeze(read(path))).ndim != 2:
                raise InputError(f"{path.name}: its data has shape {image.shape}, and must be one image")
            return image

        psf = flat = bad = undistort = None
        if given.psf:
            measured_psf(psf := read(given.psf) * given.psf_scale, given.psf)
        if given.flat and not np.isfinite(flat := normalised(read_frame(given.flat).astype(np.float32))).any():
            raise InputError(f"{given.flat.name}: it is no flat field, since its middle is not above 0")
        if given.bad_pixels:
            mask = read_frame(given.bad_pixels)
            bad = mask != np.nanmedian(mask)
        if given.distortion:
            shift_x, shift_y = map(read_frame, given.distortion)
            if shift_x.shape != shift_y.shape or not np.isfinite([shift_x, shift_y]).all():
                raise InputError("the two images of instrument.distortion must have one shape, and no NaN")
            xs, ys = sources_of(-shift_x if given.mirror else shift_x, shift_y)
            undistort = xs - np.arange(xs.shape[1]), ys - np.arange(len(ys))[:, None]
        return cls(config, psf, flat, bad, undistort)


def measured_psf(image: Doubles | list[Doubles], path: Path) -> Psf:
    try:
        return Psf(image)
    except InputError as error:
        raise InputError(f"{path.name}: {error}") from None


def coronagraph_of(config: Config, pixel_scale_mas: float | None) -> Coronagraph:
    mask = config.coronagraph
    if not (mask.transmission or mask.inner_working_angle_mas):
        return Coronagraph()
    if pixel_scale_mas is None:
        raise InputError("[coronagraph] is in mas, so it needs instrument.pixel_scale_mas")
    separations = tuple(separation / pixel_scale_mas for separation in mask.separation_mas)
    return Coronagraph(separations, mask.transmission, mask.inner_working_angle_mas / pixel_scale_mas)
