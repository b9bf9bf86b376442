"""Algorithm 3: a source's flux and position at the fixed point, and their errors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from paco_stream.paco.kernels.threads import in_parallel
from paco_stream.paco.psf import Stamps
from paco_stream.paco.scene import LEAST_DIVERSITY, Scene
from paco_stream.paco.source_model import TOLERANCE_SIGMA, SourceModel, polar_axes, widening
from paco_stream.values import Doubles, Mask, Point

_LONGEST_STEP_FWHM, _LONGEST_MOVE_FWHM = 0.25, 0.75
_MOST_MOVES = 10
# From this many formal errors up, the PSF's own width matters more than the noise, and is fitted too.
_FIT_WIDTH_ABOVE = 150
# With so little left in its patches, a source outshines the speckles.
_GLARING_MISFIT = 0.5
# A PSF that is 6% too narrow or too wide.
_ODD_WIDENING = 1.5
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
    blended_with: tuple[Point, ...] = ()
    """The sources that were fitted together with it."""

    def stamps(self, scene: Scene) -> Stamps:
        """The fitted source, wings included."""
        stamps = scene.source_stamps(self.x, self.y)
        images = stamps.images * np.float32(self.amplitude)
        if self.widening:
            images += np.float32(self.widening) * widening(
                scene, scene.field.arcs(self.x, self.y), images.shape[1] // 2
            )
        return Stamps(images, stamps.corners)


def fit_in_place(scene: Scene, x: float, y: float, amplitude: float = 0) -> Fit:
    """The fixed point without moving the source. Its amplitude may be negative."""
    model = SourceModel(scene, places := np.array([(x, y)]))
    return _fits(model, places, *model.solve(np.array([amplitude, 0.0, 0.0])))[0]


def fit_blend_in_place(scene: Scene, places: Doubles) -> list[Fit]:
    model = SourceModel(scene, places)
    return _fits(model, places, *model.solve(model.solve_plainly()[0]))


def fit_source(scene: Scene, x: float, y: float, amplitude: float) -> Fit | None:
    """None if no positive source is there."""
    return next(iter(fit_together(scene, np.array([(x, y, amplitude)]))), None)


def fit_together(scene: Scene, guesses: Doubles, *, widened: bool = False) -> list[Fit]:
    """From guesses[source, (x, y, amplitude)]. Empty unless all are positive.

    The PSF's width is fitted too if `widened`, or if one is very bright.
    """
    width = 0.0 if widened else None
    # What a poor start or a wrong PSF leaves of a bright source whitens itself, and that would be a fixed point too.
    if rough := _descend(scene, guesses, 0.0, plainly=True):
        brightest = max(rough, key=lambda fit: fit.amplitude)
        is_odd = len(rough) > 1 or abs(brightest.widening) > _ODD_WIDENING * brightest.amplitude
        if is_odd and brightest.misfit < _GLARING_MISFIT:
            guesses, width = as_guesses(rough), brightest.widening
    fits = _descend(scene, guesses, width)
    if width is None and any(fit.amplitude > _FIT_WIDTH_ABOVE * np.sqrt(fit.covariance[0, 0]) for fit in fits):
        return _descend(scene, as_guesses(fits), 0.0) or fits
    return fits


def as_guesses(fits: Sequence[Fit]) -> Doubles:
    return np.array([(fit.x, fit.y, fit.amplitude) for fit in fits])


def _descend(scene: Scene, guesses: Doubles, first_width: float | None, *, plainly: bool = False) -> list[Fit]:
    """The PSF's width is fitted only if the brightest source's `widening` is given to start from."""
    start = anchor = places = guesses[:, :2]
    light = guesses[:, 2].clip(1e-30)
    shares = None if first_width is None else light / light.max()
    own, width = guesses[:, 2:] * (1, 0, 0), np.array([] if first_width is None else [first_width])
    model, damping, previous = SourceModel(scene, places, shares), 1.0, np.zeros_like(places)
    for _ in range(_MOST_MOVES):
        coefficients, covariances = model.solve_plainly() if plainly else model.solve(np.append(own * (1, 0, 0), width))
        own, width = coefficients[: own.size].reshape(own.shape), coefficients[own.size :]
        variances = covariances.diagonal(axis1=1, axis2=2)
        if not np.all((own[:, 0] > 0) & (variances[:, 0] > 0)):
            return []
        shifts = own[:, 1:] / own[:, :1]
        done = np.all(np.abs(own[:, 1:]) < 5 * TOLERANCE_SIGMA * np.sqrt(variances[:, 1:]))
        damping /= 2 if np.sum(shifts * previous) < 0 else 1
        previous = shifts
        steps = shifts * min(1 if done else damping, _LONGEST_STEP_FWHM * scene.fwhm / max(_longest(shifts), 1e-30))
        targets = places + np.array([step @ polar_axes(scene, *at) for step, at in zip(steps, places, strict=True)])
        if _longest(targets - start) > _LONGEST_MOVE_FWHM * scene.fwhm:
            break
        places = targets
        if done:
            break
        if _longest(places - anchor) > 0.5:
            anchor, model = places, SourceModel(scene, places, shares)
        else:
            model.move_to(places)
    return _fits(model, places, coefficients, covariances, None if shares is None else width[0] * shares)


def _fits(
    model: SourceModel, places: Doubles, coefficients: Doubles, covariances: Doubles, widenings: Doubles | None = None
) -> list[Fit]:
    points = [(float(x), float(y)) for x, y in places]
    return [
        Fit(
            *point,
            amplitude=float(coefficients[3 * index]),
            widening=0.0 if widenings is None else float(widenings[index]),
            covariance=covariances[index],
            misfit=model.misfit(coefficients, index),
            blended_with=(*points[:index], *points[index + 1 :]),
        )
        for index, point in enumerate(points)
    ]


def _longest(vectors: Doubles) -> float:
    return float(np.hypot(*vectors.T).max())


def real_covariance(scene: Scene, fit: Fit, measurable: Mask, sources: Sequence[Fit]) -> Doubles:
    """The covariance of (amplitude, radial shift, tangential shift), scaled to the scatter at empty positions nearby.

    `scene` must have all `sources` removed. NaN if its rings have no room for empty positions.
    """

    # A blend is fitted as a whole at each position, so that what its sources owe to each other counts.
    blend = (np.array([(fit.x, fit.y), *fit.blended_with]) - (fit.x, fit.y)) @ polar_axes(scene, fit.x, fit.y).T

    def deviations(position: Doubles) -> Doubles:
        coefficients, covariances = SourceModel(scene, position + blend @ polar_axes(scene, *position)).solve(
            np.zeros(3 * len(blend))
        )
        return np.asarray(coefficients[:3] / np.sqrt(covariances[0].diagonal().clip(1e-30)) * root_diversity(*position))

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
