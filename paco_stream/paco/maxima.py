"""The local maxima of a map."""

from collections.abc import Iterator

import numpy as np

from paco_stream.values import Floats, Mask

_MOST_MAXIMA = 300


def local_maxima(image: Floats, high: Mask, rank: Floats | None = None) -> Iterator[tuple[int, int]]:
    """The (row, column) of the local maxima among the `high` pixels, by falling `rank`, by default by height."""
    rows, columns = np.divmod(np.flatnonzero(high), high.shape[1])
    values, highest = image[rows, columns], np.ones(len(rows), bool)
    for dy, dx in np.ndindex(3, 3):
        beside = image[(rows + dy - 1).clip(0, len(image) - 1), (columns + dx - 1).clip(0, image.shape[1] - 1)]
        highest &= ~(beside > values)
    rows, columns = rows[highest], columns[highest]
    order = np.argsort(-(image if rank is None else rank)[rows, columns])[:_MOST_MAXIMA]
    return zip(rows[order].tolist(), columns[order].tolist(), strict=True)


def value_at(image: Floats, x: float, y: float) -> float:
    """Of the nearest pixel."""
    return float(image[min(max(round(y), 0), len(image) - 1), min(max(round(x), 0), image.shape[1] - 1)])


def summit(image: Floats, row: int, column: int) -> tuple[float, float, float]:
    """The x, y and height of the parabolas through a peak and its neighbours."""
    place, top = [float(column), float(row)], float(image[row, column])
    for axis, line in enumerate(
        (image[row, max(column - 1, 0) : column + 2], image[max(row - 1, 0) : row + 2, column])
    ):
        if len(line) == 3 and (curvature := float(2 * line[1] - line[0] - line[2])) > 0:
            shift = float(np.clip((line[2] - line[0]) / (2 * curvature), -0.49, 0.49))
            place[axis] += shift
            top += curvature * shift**2 / 2
    return place[0], place[1], top
