"""Algorithm 3: a source's flux and position at the fixed point, and their errors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from paco_stream.paco.kernels.threads import in_parallel
from paco_stream.paco.psf import Stamps
from paco_stream.paco.scene import LEAST_DIVERSITY, Scene
from paco_stream.paco.track import Track, nearest_patches
from paco_stream.values import Doubles, Mask

_NUDGE_PX = 0.125
_LONGEST_STEP_FWHM, _LONGEST_MOVE_FWHM = 0.25, 0.75
_MOST_MOVES, _MOST_ITERATIONS = 10, 30
_TOLERANCE_SIGMA = 0.02
# From this many formal errors up, the PSF's own width matters more than the noise, and is fitted too.
_FIT_WIDTH_ABOVE = 150
_MOST_EMPTY_POSITIONS = 36
# However bright the source, a sampled PSF cannot be shifted more accurately than this.
_LEAST_FLUX_ERROR, _LEAST_POSITION_ERROR_PX = 1e-3, 2e-3


@dataclass(frozen=True)
class Fit:
    x: float
    y: float
    amplitude: float
    widening: float
    """The coefficient of the difference between a wider and a narrower PSF."""
    covariance: Doubles
    """The Cramér-Rao bound on (amplitude, amplitude × radial shift, amplitude × tangential shift)."""
    misfit: float
    """What is left in the source's patches, relative to the source."""

    def stamps(self, scene: Scene) -> Stamps:
        """The fitted source, wings included."""
        stamps = scene.source_stamps(self.x, self.y)
        images = stamps.images * np.float32(self.amplitude)
        if self.widening:
            images += np.float32(self.widening) * _widening(
                scene, scene.field.arcs(self.x, self.y), images.shape[1] // 2
            )
        return Stamps(images, stamps.corners)


class _LinearModel:
    """The source near one position, as a sum of the PSF, its radial and tangential slopes, and perhaps its widening."""

    def __init__(self, scene: Scene, x: float, y: float, terms: int) -> None:
        self._scene, self._terms = scene, terms
        centres, self._patch_of_frame = nearest_patches(scene, x, y)
        self._track = Track(scene, centres, models=terms)
        self.move_to(x, y)

    def move_to(self, x: float, y: float) -> None:
        """Moves the model, and keeps the patches."""
        scene, psf, reach = self._scene, self._scene.optics.psf, 4 * self._scene.optics.radius
        arcs = scene.field.arcs(x, y)
        centred, middle = psf.stamps(arcs, reach), arcs.mean(axis=1)
        images = [centred.images]
        for step in polar_axes(scene, x, y) * _NUDGE_PX:
            ahead, behind = (
                psf.stamps(scene.field.arcs(x + side[0], y + side[1]), reach, middle) for side in (step, -step)
            )
            images.append((ahead.images - behind.images) / np.float32(2 * _NUDGE_PX))
        if self._terms == 4:
            images.append(_widening(scene, arcs, reach))
        for index, image in enumerate(images, 1):
            self._track.set_model(index, Stamps(image, centred.corners))
        self._varying, means = self._track.patches(self._patch_of_frame)
        self._vectors = np.concatenate([self._varying, self._varying[:, 1:4] + means[:, 1:4]], axis=1)

    def solve(self, start: Doubles) -> tuple[Doubles, Doubles]:
        """The coefficients that come back once they are removed from the statistics, and their covariance."""
        covariance = np.eye(3)

        def estimate(coefficients: Doubles) -> tuple[Doubles, Doubles]:
            nonlocal covariance
            white = self._track.whiten(np.append(1, -coefficients), self._patch_of_frame, self._vectors)
            data, varying, whole = white[0], white[1:-3], white[-3:]
            # The paper's b/a, solved for the part of the source that the mean holds instead of iterated towards it.
            templates = np.concatenate([whole, varying[3:]])
            inverse = np.linalg.pinv(templates @ templates.T, hermitian=True)
            covariance = inverse[:3, :3]
            return np.linalg.lstsq(templates @ varying.T, templates @ data)[0], np.sqrt(inverse.diagonal().clip(1e-30))

        return _fixed_point(estimate, start), covariance

    def misfit(self, coefficients: Doubles) -> float:
        model = np.einsum("n,tnk->tk", coefficients, self._varying[:, 1:])
        return float(np.sqrt(np.sum((self._varying[:, 0] - model) ** 2) / max(np.sum(model**2), 1e-30)))


def fit_in_place(scene: Scene, x: float, y: float, amplitude: float = 0) -> Fit:
    """The fixed point without moving the source. Its amplitude may be negative."""
    model = _LinearModel(scene, x, y, 3)
    coefficients, covariance = model.solve(np.array([amplitude, 0.0, 0.0]))
    return Fit(x, y, float(coefficients[0]), 0.0, covariance, model.misfit(coefficients))


def fit_source(scene: Scene, x: float, y: float, amplitude: float) -> Fit | None:
    """None if no positive source is there."""
    fit = _descend(scene, x, y, np.array([amplitude, 0, 0]))
    if fit and fit.amplitude > _FIT_WIDTH_ABOVE * np.sqrt(fit.covariance[0, 0]):
        return _descend(scene, fit.x, fit.y, np.array([fit.amplitude, 0, 0, 0])) or fit
    return fit


def _descend(scene: Scene, x: float, y: float, coefficients: Doubles) -> Fit | None:
    start = anchor = place = np.array([x, y])
    model, damping, previous = _LinearModel(scene, x, y, len(coefficients)), 1.0, np.zeros(2)
    for _ in range(_MOST_MOVES):
        coefficients, covariance = model.solve(coefficients * [1, 0, 0, 1][: len(coefficients)])
        if not (coefficients[0] > 0 and covariance[0, 0] > 0):
            return None
        shift = coefficients[1:3] / coefficients[0]
        done = np.all(np.abs(coefficients[1:3]) < 5 * _TOLERANCE_SIGMA * np.sqrt(covariance.diagonal()[1:]))
        damping /= 2 if shift @ previous < 0 else 1
        previous = shift
        step = shift * min(1 if done else damping, _LONGEST_STEP_FWHM * scene.fwhm / max(np.hypot(*shift), 1e-30))
        target = place + step @ polar_axes(scene, *place)
        if np.hypot(*(target - start)) > _LONGEST_MOVE_FWHM * scene.fwhm:
            break
        place = target
        if done:
            break
        if np.hypot(*(place - anchor)) > 0.5:
            anchor, model = place, _LinearModel(scene, place[0], place[1], len(coefficients))
        else:
            model.move_to(*place)
    widening = float(coefficients[3]) if len(coefficients) == 4 else 0.0
    return Fit(
        float(place[0]), float(place[1]), float(coefficients[0]), widening, covariance, model.misfit(coefficients)
    )


def real_covariance(scene: Scene, fit: Fit, measurable: Mask, sources: Sequence[Fit]) -> Doubles:
    """The covariance of (amplitude, radial shift, tangential shift), scaled to the scatter at empty positions nearby.

    `scene` must have all `sources` removed. NaN if its rings have no room for empty positions.
    """

    def deviations(position: Doubles) -> Doubles:
        coefficients, covariance = _LinearModel(scene, position[0], position[1], 3).solve(np.zeros(3))
        return np.asarray(coefficients / np.sqrt(covariance.diagonal().clip(1e-30)) * root_diversity(*position))

    def root_diversity(x: float, y: float) -> float:
        return float(np.sqrt(scene.field.diversity(scene.field.polar(x, y)[0], scene.fwhm).clip(LEAST_DIVERSITY / 4)))

    positions = _empty_positions(scene, fit, measurable, sources)
    if len(positions) < 4:
        return np.full((3, 3), np.nan)
    samples = np.abs(in_parallel(deviations, list(positions)))
    # The mean deviation resists an undetected source better than the root mean square. The last factor is Student's.
    scatter = samples.mean(axis=0) * np.sqrt(np.pi / 2) / root_diversity(fit.x, fit.y) * (1 + 0.6 / len(samples))
    scale = scatter / (1, *[fit.amplitude or np.nan] * 2)
    floor = np.array([_LEAST_FLUX_ERROR * fit.amplitude, _LEAST_POSITION_ERROR_PX, _LEAST_POSITION_ERROR_PX])
    return np.asarray(fit.covariance * np.outer(scale, scale) + np.diag(floor**2))


def _empty_positions(scene: Scene, fit: Fit, measurable: Mask, sources: Sequence[Fit]) -> Doubles:
    separation, position_angle = scene.field.polar(fit.x, fit.y)
    taken, found = np.array([(source.x, source.y) for source in sources]), np.empty((0, 2))
    for offset in (0, 0.7, -0.7):
        radius = separation + offset * scene.fwhm
        count = int(2 * np.pi * radius / scene.fwhm)
        ring = scene.field.cartesian(
            radius, position_angle + 2 * np.pi * (np.arange(count) + abs(offset)) / max(count, 1)
        )
        ring = ring[np.all((ring >= 0) & (ring <= np.array(measurable.shape[::-1]) - 1), axis=1)]
        clear = np.linalg.norm(ring[:, None] - taken, axis=2).min(axis=1) > scene.fwhm
        found = np.concatenate([found, ring[clear & measurable[tuple(np.rint(ring).astype(int).T[::-1])]]])
        if len(found) >= _MOST_EMPTY_POSITIONS:
            return found.take(np.linspace(0, len(found) - 1, _MOST_EMPTY_POSITIONS).astype(int), axis=0)
    return found


def polar_axes(scene: Scene, x: float, y: float) -> Doubles:
    """Unit vectors on the map, outwards and towards greater position angle."""
    angle = scene.field.polar(x, y)[1]
    return np.array([[-np.sin(angle), np.cos(angle)], [-np.cos(angle), -np.sin(angle)]])


def _widening(scene: Scene, arcs: Doubles, reach: int) -> np.ndarray:
    narrower, wider = scene.optics.narrower_and_wider
    return wider.stamps(arcs, reach).images - narrower.stamps(arcs, reach).images


def _fixed_point(estimate: Callable[[Doubles], tuple[Doubles, Doubles]], start: Doubles) -> Doubles:
    """Iterates `estimate`, which returns new values and their errors. Slow steady creep is extrapolated (Aitken)."""
    point, last_step = start, np.zeros_like(start)
    for _ in range(_MOST_ITERATIONS):
        target, errors = estimate(point)
        step = (target - point) / errors
        if np.abs(step).max() < _TOLERANCE_SIGMA:
            return target
        rate = float(step @ last_step) / max(float(last_step @ last_step), 1e-30)
        if rate == 0:
            point, last_step = target, step
        else:
            point, last_step = point + (target - point) / (1 - min(rate, 0.85)), np.zeros_like(start)
    return target
