"""What both the configuration and the Python interface accept. It imports no NumPy, so that commands start fast."""

from collections.abc import Sequence
from itertools import pairwise

from paco_stream.errors import InputError

PATCH_RADII = range(2, 8)
LEAST_THRESHOLD, MOST_THRESHOLD = 2, 20
LEAST_PROBABILITY, MOST_PROBABILITY = 0.01, 0.99
# A measured curve overshoots 1 near the mask's edge.
MOST_TRANSMISSION = 1.5


def check_transmission_curve(separations: Sequence[float], transmission: Sequence[float]) -> None:
    if len(separations) != len(transmission):
        raise InputError("the coronagraph's curve needs one transmission for each separation")
    if not all(inner < outer for inner, outer in pairwise(separations)):
        raise InputError("the separations of the coronagraph's curve must increase")
    if not all(0 <= value <= MOST_TRANSMISSION for value in transmission):
        raise InputError("the coronagraph's transmission must be a fraction, not a percentage")
