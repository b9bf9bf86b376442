"""The patches that the searches look for."""

from dataclasses import dataclass

import numpy as np

from paco_stream.paco.kernels.cholesky import MOST_TEMPLATES
from paco_stream.paco.kernels.scores import Templates
from paco_stream.paco.psf import Psf
from paco_stream.values import Floats, Integers

_NUDGE_PX = 0.01
_PHASES = 33
_BASIS_SIZES = range(6, MOST_TEMPLATES + 1, 2)
_BASIS_ERROR = 1e-4


@dataclass(frozen=True)
class SubpixelBasis:
    """A few patches that combine to the PSF at any fraction of a pixel, so that one factorisation serves all."""

    templates: Templates
    entries: int
    phases: Floats
    """As `kernels.derotation` takes them."""


def centred_templates(psf: Psf, offsets: Integers) -> Templates:
    """The centred PSF, and as the bright-source filter that less its mean, which ignores the halo."""
    patch = psf.patches(offsets)[0].astype(np.float32, order="C")
    return Templates(patch[0], patch, patch[0] - patch.mean())


def gradient_templates(psf: Psf, offsets: Integers) -> Templates:
    """The centred PSF and its derivatives by the source's x and y."""
    moved = psf.patches(offsets, (-_NUDGE_PX, 0, _NUDGE_PX))
    slopes = np.array([moved[1, 2] - moved[1, 0], moved[2, 1] - moved[0, 1]]) / (2 * _NUDGE_PX)
    return centred_templates(psf, offsets)._replace(solved=np.array([moved[1, 1], *slopes], np.float32))


def subpixel_basis(psf: Psf, offsets: Integers) -> SubpixelBasis:
    patches = psf.patches(offsets, (np.arange(_PHASES) + 0.5) / _PHASES - 0.5)
    _, strengths, modes = np.linalg.svd(patches.reshape(-1, len(offsets)), full_matrices=False)
    left_out = 1 - np.cumsum(strengths**2) / np.sum(strengths**2)
    number = next((size for size in _BASIS_SIZES if left_out[size - 1] < _BASIS_ERROR), _BASIS_SIZES[-1])
    coefficients = patches @ modes[:number].T
    m, n = np.tril_indices(number)
    entries = -(-(len(m) + 1) // 8) * 8
    phases = np.zeros((_PHASES, _PHASES, entries + 2 * number), np.float32)
    phases[..., : len(m)] = coefficients[..., m] * coefficients[..., n] * np.where(m == n, 1, 2)
    phases[..., entries + np.arange(number) + np.arange(number) // 2 * 2] = coefficients
    templates = centred_templates(psf, offsets)._replace(solved=modes[:number].astype(np.float32, order="C"))
    return SubpixelBasis(templates, entries, phases)
