"""The patches under one track, cut out so that they can be solved again with a source added or removed."""

import numpy as np

from paco_stream.paco.kernels import tracks as kernels
from paco_stream.paco.kernels.cholesky import COLUMN, own_places, workspace
from paco_stream.paco.kernels.layout import MARGIN
from paco_stream.paco.kernels.vectors import LANES, aligned_empty, aligned_zeros
from paco_stream.paco.psf import Stamps
from paco_stream.paco.scene import Scene
from paco_stream.values import Doubles, Floats, Integers

_FLOAT_BYTES = 4


class Track:
    """Holds time series of the same patches: series 0 is the frames, the others are models.

    A *mixture* is a weighted sum of the series, whose mean and covariance are learned afresh.
    """

    def __init__(self, scene: Scene, centres: Integers, models: int) -> None:
        statistics, self._optics = scene.statistics, scene.optics
        layout, count, size = statistics.layout, statistics.count, len(scene.optics.offsets)
        self._centres = np.ascontiguousarray(centres)
        groups = -(-len(centres) // LANES)
        self._series = aligned_empty(models + 1, groups, count, size, LANES)
        self._means = np.empty((models + 1, groups, size, LANES), np.float32)
        self._live = np.empty((groups, size, LANES), np.float32)
        templates, mixed = scene.optics.templates, aligned_zeros(kernels.CHUNK * size * LANES + COLUMN)
        space = workspace(templates.solved)
        self._patches = kernels.Patches(self._series, self._live, templates.psf, own_places(size), mixed, space)
        extent, corners = (layout.height, layout.width, layout.stride), np.zeros((count, 2), np.int64)
        live = np.array([statistics.moments.live.ctypes.data]) + MARGIN * _FLOAT_BYTES
        # The mean over a single image is that image.
        self._cut(live, corners, extent, np.empty((groups, 1, size, LANES), np.float32), self._live)
        self._cut(statistics.moments.frames + MARGIN * _FLOAT_BYTES, corners, extent, self._series[0], self._means[0])

    def set_model(self, index: int, stamps: Stamps) -> None:
        """`index` counts from 1."""
        count, size, _ = stamps.images.shape
        addresses = stamps.images.ctypes.data + np.arange(count) * stamps.images.strides[0]
        self._cut(addresses, stamps.corners, (size, size, size), self._series[index], self._means[index])

    def patches(self, patch_of_frame: Integers) -> tuple[Floats, Floats]:
        """[frame, series, pixel]: each frame's own patch less its mean over time, and that mean."""
        group, lane = np.divmod(patch_of_frame, LANES)
        live = self._live[group, :, lane][:, None]
        return self._series[:, group, np.arange(len(group)), :, lane] * live, self._means[:, group, :, lane] * live

    def filtered(self, weights: Floats) -> Floats:
        """[frame, patch]: a fixed filter on the mean-subtracted frames."""
        scores = np.einsum("gtkl,gkl->tgl", self._series[0], self._live * weights[:, None])
        return np.asarray(scores.reshape(len(scores), -1)[:, : len(self._centres)])

    def scores(self, amplitudes: Doubles | None = None) -> tuple[Floats, Floats]:
        """Algorithm 2's d as [amplitude, frame, patch], and c as [amplitude, patch], with the one model added.

        Without a model there is one result, for the frames alone.
        """
        _, groups, count, _, _ = self._series.shape
        if amplitudes is None:
            mixtures = nodes = blend = np.ones((1, 1), np.float32)
        else:
            # A covariance is quadratic in the amplitude, so three of them give all the others.
            largest = np.abs(amplitudes).max()
            x, mixtures = amplitudes / largest, (amplitudes[:, None] ** (0, 1)).astype(np.float32)
            nodes = np.array([(1, -largest), (1, 0), (1, largest)], np.float32)
            blend = np.array([x * (x - 1) / 2, 1 - x * x, x * (x + 1) / 2], np.float32).T.copy()
        sums = aligned_empty(len(nodes), len(self._patches.space.factor))
        scores = np.empty((len(mixtures), count, groups * LANES), np.float32)
        precision = np.empty((len(mixtures), groups * LANES), np.float32)
        kernels.score_mixtures(self._patches, mixtures, nodes, blend, sums, scores, precision)
        return scores[..., : len(self._centres)], precision[:, : len(self._centres)]

    def whiten(self, mixture: Doubles, patch_of_frame: Integers, vectors: Floats) -> Doubles:
        """C^(-1/2) times vectors[frame, vector, pixel], as [vector, frame and pixel]."""
        count, number, size = vectors.shape
        if number > LANES:
            return np.vstack([self.whiten(mixture, patch_of_frame, part) for part in np.split(vectors, [LANES], 1)])
        lanes = np.zeros((count, size, LANES), np.float32)
        lanes[..., :number] = vectors.transpose(0, 2, 1)
        kernels.whiten_vectors(self._patches, mixture.astype(np.float32), patch_of_frame, lanes)
        return lanes.reshape(-1, LANES)[:, :number].T.astype(float)

    def _cut(
        self, images: Integers, corners: Integers, extent: tuple[int, int, int], out: Floats, means: Floats
    ) -> None:
        kernels.cut_patches(images, corners, extent, self._centres, self._optics.offsets, out, means)


def nearest_patches(scene: Scene, x: float, y: float) -> tuple[Integers, Integers]:
    """The centres of the patches nearest a map position's track, and which of them each frame uses."""
    pixels = np.floor(scene.field.track(x, y) + 0.5).astype(np.int64)
    _, first, inverse = np.unique((pixels - pixels.min(axis=0)) @ (1, 1 << 20), return_index=True, return_inverse=True)
    return pixels[first], inverse
