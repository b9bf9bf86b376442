"""Compiles the kernels ahead of the first frame."""

import numpy as np

from paco_stream.paco.engine import Paco
from paco_stream.paco.psf import airy_pattern


def compile_kernels() -> None:
    """Runs a tiny sequence through every kernel, which compiles it or loads it from the cache."""
    psf, noise = airy_pattern(3.0), np.random.default_rng(0)
    paco = Paco(psf, center=(16, 16), patch_radius=2)
    for angle in range(0, 90, 9):
        frame = noise.normal(size=(33, 33))
        x, y = (round(16 + 4 * along) for along in (np.sin(np.radians(angle)), np.cos(np.radians(angle))))
        frame[y - 12 : y + 13, x - 12 : x + 13] += 30 * psf
        paco.add(frame if angle else frame.astype(np.float32), angle)
    paco.contrast()
    paco.without_sources().accuracy_maps()
