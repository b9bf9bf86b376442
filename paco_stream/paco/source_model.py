"""Sources near given positions as a linear model, and the fixed point of Algorithm 3 for it."""

from collections.abc import Callable

import numpy as np

from paco_stream.paco.psf import Stamps
from paco_stream.paco.scene import Scene
from paco_stream.paco.track import Track, nearest_patches
from paco_stream.values import Doubles, Floats

_NUDGE_PX = 0.125
_MOST_ITERATIONS = 30
TOLERANCE_SIGMA = 0.02


class SourceModel:
    """Each of places[source, (x, y)] has three coefficients: of the PSF, and of its radial and tangential slopes.

    With `widened`, a last one widens them all, each by its share there.
    """

    def __init__(self, scene: Scene, places: Doubles, widened: Doubles | None = None) -> None:
        self._scene, self._widened, self._own = scene, widened, 3 * len(places)
        patches = [nearest_patches(scene, x, y) for x, y in places]
        self._tracks = [(Track(scene, centres, self._own + (widened is not None)), used) for centres, used in patches]
        self.move_to(places)

    def move_to(self, places: Doubles) -> None:
        """Moves the model, and keeps the patches."""
        scene, psf = self._scene, self._scene.optics.psf
        arcs = [scene.field.arcs(x, y) for x, y in places]
        middle = np.mean([each.mean(axis=1) for each in arcs], axis=0)
        reach = 4 * scene.optics.radius + int(np.ceil(np.hypot(*(places - places.mean(axis=0)).T).max()))
        images = []
        for place, own in zip(places, arcs, strict=True):
            images.append((centred := psf.stamps(own, reach, middle)).images)
            for step in polar_axes(scene, *place) * _NUDGE_PX:
                ahead, behind = (psf.stamps(scene.field.arcs(*place + side), reach, middle) for side in (step, -step))
                images.append((ahead.images - behind.images) / np.float32(2 * _NUDGE_PX))
        if self._widened is not None:
            parts = zip(self._widened.astype(np.float32), arcs, strict=True)
            images.append(np.sum([share * widening(scene, own, reach, middle) for share, own in parts], axis=0))
        self._varying, self._vectors, unwidened = [], [], slice(1, self._own + 1)
        for track, used in self._tracks:
            for index, image in enumerate(images, 1):
                track.set_model(index, Stamps(image, centred.corners))
            varying, means = track.patches(used)
            self._varying.append(varying)
            self._vectors.append(np.concatenate([varying, varying[:, unwidened] + means[:, unwidened]], axis=1))

    def solve(self, start: Doubles) -> tuple[Doubles, Doubles]:
        """The coefficients that come back once they are removed from the statistics, and each source's covariance."""
        inverse = np.empty(0)

        def estimate(coefficients: Doubles) -> tuple[Doubles, Doubles]:
            nonlocal inverse
            mixture, parts = np.append(1, -coefficients), zip(self._tracks, self._vectors, strict=True)
            white = np.hstack([track.whiten(mixture, used, vectors) for (track, used), vectors in parts])
            data, varying, whole = white[0], white[1 : -self._own], white[-self._own :]
            # The paper's b/a, solved for the part of the source that the mean holds instead of iterated towards it.
            templates = np.concatenate([whole, varying[self._own :]])
            inverse = np.linalg.pinv(templates @ templates.T, hermitian=True)
            return np.linalg.lstsq(templates @ varying.T, templates @ data)[0], np.sqrt(inverse.diagonal().clip(1e-30))

        return _fixed_point(estimate, start), self._by_source(inverse)

    def solve_plainly(self) -> tuple[Doubles, Doubles]:
        """Likewise by least squares, as if the noise were white."""
        series = np.concatenate(self._varying).transpose(1, 0, 2)
        data, terms = series[0].ravel(), series[1:].reshape(len(series) - 1, -1).astype(float)
        inverse = np.linalg.pinv(terms @ terms.T, hermitian=True)
        coefficients = inverse @ (terms @ data)
        return coefficients, self._by_source(inverse * np.var(data - coefficients @ terms))

    def misfit(self, coefficients: Doubles, source: int) -> float:
        """What is left in a source's patches, relative to the source."""
        data, terms, own = self._varying[source][:, 0], self._varying[source][:, 1:], slice(3 * source, 3 * source + 3)
        left = data - np.einsum("n,tnk->tk", coefficients, terms)
        light = np.einsum("n,tnk->tk", coefficients[own], terms[:, own])
        return float(np.sqrt(np.sum(left**2) / max(np.sum(light**2), 1e-30)))

    def _by_source(self, covariance: Doubles) -> Doubles:
        return np.array([covariance[at : at + 3, at : at + 3] for at in range(0, self._own, 3)])


def polar_axes(scene: Scene, x: float, y: float) -> Doubles:
    """Unit vectors on the map, outwards and towards greater position angle."""
    angle = scene.field.polar(x, y)[1]
    return np.array([[-np.sin(angle), np.cos(angle)], [-np.cos(angle), -np.sin(angle)]])


def widening(scene: Scene, arcs: Doubles, reach: int, around: Doubles | None = None) -> Floats:
    """The difference between a wider and a narrower PSF."""
    narrower, wider = scene.optics.narrower_and_wider
    return wider.stamps(arcs, reach, around).images - narrower.stamps(arcs, reach, around).images


def _fixed_point(estimate: Callable[[Doubles], tuple[Doubles, Doubles]], start: Doubles) -> Doubles:
    """Iterates `estimate`, which returns new values and their errors. Slow steady creep is extrapolated (Aitken)."""
    point, last_step = start, np.zeros_like(start)
    for _ in range(_MOST_ITERATIONS):
        target, errors = estimate(point)
        step = (target - point) / errors
        if np.abs(step).max() < TOLERANCE_SIGMA:
            return target
        rate = float(step @ last_step) / max(float(last_step @ last_step), 1e-30)
        if rate == 0:
            point, last_step = target, step
        else:
            point, last_step = point + (target - point) / (1 - min(rate, 0.85)), np.zeros_like(start)
    return target
