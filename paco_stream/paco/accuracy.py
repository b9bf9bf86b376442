"""The Cramér-Rao maps of the paper's Fig. 5."""

import numpy as np

from paco_stream.paco.scene import Scene
from paco_stream.paco.sums import information_sums
from paco_stream.paco.templates import gradient_templates
from paco_stream.values import AccuracyMaps, Floats


def accuracy_maps(scene: Scene) -> AccuracyMaps:
    templates = gradient_templates(scene.optics.psf, scene.optics.offsets)
    fisher = information_sums(scene.statistics, scene.field, templates)
    ff: Floats = np.where(fisher[0] > 0, fisher[0], np.nan)
    fx, xx, fy, xy, yy = (entry / ff for entry in fisher[1:])
    # Cofactors of the matrix scaled to a first entry of 1, whose products stay within float32's range.
    flux, x, y = xx * yy - xy * xy, yy - fy * fy, xx - fx * fx
    flux_x, flux_y, x_y = fy * xy - fx * yy, fx * xy - fy * xx, fx * fy - xy
    to_contrast = scene.rings.paint(scene.contrast(1.0, scene.rings.separations))

    def root(value: np.ndarray) -> Floats:
        return np.asarray(np.sqrt(np.where(value > 0, value, np.nan)))

    unit = to_contrast / root((flux + fx * flux_x + fy * flux_y) * ff)
    flux, x, y = root(flux), root(x), root(y)
    return AccuracyMaps(flux * unit, x * unit, y * unit, flux_x / (flux * x), flux_y / (flux * y), x_y / (x * y))
