"""Compiles the kernels that only raw frames need."""

import numpy as np

from paco_stream.calibration.bad_pixels import repaired
from paco_stream.calibration.resampling import Picture


def compile_calibration() -> None:
    Picture(repaired(np.eye(9, dtype=np.float32), 3.0)).around((4.0, 4.0), 2)
