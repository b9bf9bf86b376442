"""The science: arrays in, arrays out."""

from paco_stream.paco.engine import Paco
from paco_stream.paco.psf import Psf, airy_pattern
from paco_stream.paco.warmup import compile_kernels

__all__ = ["Paco", "Psf", "airy_pattern", "compile_kernels"]
