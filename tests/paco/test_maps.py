"""a and b against the literal algorithms."""

import copy

import numba
import numpy as np
import pytest
from scipy import ndimage

from paco_stream import Paco
from tests import literal
from tests.scenes import Cube, gaussian, source_free


def speckled(count, shape, seed=0, fwhm=4.5):
    random = np.random.default_rng(seed)
    frames = random.normal(size=(count, *shape)) + 20 * ndimage.gaussian_filter(
        random.normal(size=(count, *shape)), (1, 2, 2)
    )
    return Cube(frames, np.linspace(150, 230, count), gaussian(fwhm), (shape[1] / 2 - 1.3, shape[0] / 2 + 0.4), fwhm)


def assert_literal(cube, radius=4):
    found = cube.paco(patch_radius=radius).fast_map()
    a, b = literal.algorithm_2(cube.frames, cube.angles, cube.psf, cube.center, radius)
    seen = a > 1e-4 * np.median(a[a > 0])
    assert seen.mean() > 0.4
    np.testing.assert_allclose((found.b / np.sqrt(found.a))[seen], b[seen] / np.sqrt(a[seen]), atol=2e-3, rtol=0)
    np.testing.assert_allclose(found.a[seen], a[seen], rtol=2e-3)
    assert np.isnan(found.a[a == 0]).mean() > 0.9


@pytest.mark.parametrize("shape", [(41, 41), (48, 48), (35, 70)])
@pytest.mark.parametrize("count", [3, 5, 30, 500])
def test_fast_map_is_algorithm_2(count, shape):
    assert_literal(speckled(count, shape))


@pytest.mark.parametrize("radius", range(2, 8))
def test_every_patch_radius(radius):
    assert_literal(speckled(20, (50, 47)), radius)


def test_a_frame_taller_than_a_band_and_turned_by_right_angles():
    cube = speckled(9, (150, 140))
    assert_literal(Cube(cube.frames, np.arange(9) * 45.0, cube.psf, (70.0, 75.0), 4.5), radius=2)


@pytest.mark.parametrize(("pedestal", "scale"), [(1e4, 1), (0, 1e-9), (0, 1e9), (1e4, 1e-9), (1e4, 1e9)])
def test_pedestals_and_units_cost_no_precision(pedestal, scale):
    cube = speckled(30, (41, 44))
    assert_literal(Cube((cube.frames + pedestal * cube.frames.std()) * scale, cube.angles, cube.psf, cube.center, 4.5))


def test_cleaning_leaves_speckles_and_a_bright_companion_alone():
    cube = source_free("seeing", 30, 40, seed=1, shape=(64, 64))
    assert_literal(cube.with_source(*cube.position(18, 70), 0.01))


def test_real_frames(real_cube):
    assert_literal(real_cube)


def test_the_number_of_threads_changes_nothing():
    cube, most, maps = speckled(12, (150, 200)), numba.get_num_threads(), []
    for threads in (1, most):
        numba.set_num_threads(threads)
        maps.append(cube.paco().fast_map())
    np.testing.assert_array_equal(maps[0].b, maps[1].b)
    np.testing.assert_array_equal(maps[0].snr, maps[1].snr)


def test_a_map_on_the_way_does_not_change_the_last():
    cube = speckled(14, (41, 41))
    paco = Paco(cube.psf, cube.center)
    for frame, angle in zip(cube.frames, cube.angles, strict=True):
        paco.add(frame, angle)
        latest = paco.fast_map()
    np.testing.assert_array_equal(latest.snr, cube.paco().fast_map().snr)


@pytest.mark.parametrize(("fwhm", "radius", "oversample"), [(4.5, 4, 1), (3, 3, 1), (2.3, 2, 1), (4.5, 4, 4)])
def test_full_map_is_algorithm_1(fwhm, radius, oversample):
    cube = speckled(30, (51, 54), fwhm=fwhm).with_source(33.2, 35.7, 12)
    found = cube.paco(patch_radius=radius).full_map(oversample)
    assert found.snr.shape == (51 * oversample, 54 * oversample)

    def psf_at(dx, dy):
        return 2 ** (-4 * (dx**2 + dy**2) / fwhm**2)

    for row, column in [
        (36 * oversample, 33 * oversample),
        *np.random.default_rng(1).integers(14 * oversample, 38 * oversample, (25, 2)),
    ]:
        a, b = literal.algorithm_1(
            cube.frames, cube.angles, psf_at, cube.center, radius, column / oversample, row / oversample
        )
        assert found.b[row, column] / np.sqrt(found.a[row, column]) == pytest.approx(b / np.sqrt(a), abs=0.05)


def test_a_finer_map_agrees_with_the_pixel_grid_where_they_meet():
    cube = source_free("white", 20, 40, seed=2, shape=(60, 60))
    paco = cube.with_source(*cube.position(15, 10), 0.1).paco()
    np.testing.assert_allclose(paco.full_map(2).snr[::2, ::2], paco.full_map().snr, atol=0.02)


def test_cramer_rao_maps_invert_the_fisher_matrix():
    cube, (x, y) = speckled(25, (51, 51)), (33, 17)
    offsets, fisher = literal.disk(4), np.zeros((3, 3))
    for angle in cube.angles:
        u, v = literal.on_detector(x, y, angle, cube.center)
        _, covariance = literal.background(cube.frames[:, round(v) + offsets[:, 0], round(u) + offsets[:, 1]])

        def model(dx, dy, u=u, v=v, angle=angle):
            moved = np.subtract(literal.on_detector(x + dx, y + dy, angle, cube.center), (u, v))
            return 2 ** (-4 * ((offsets[:, ::-1] - moved) ** 2).sum(axis=1) / 4.5**2)

        slopes = np.array([model(0, 0), (model(1e-4, 0) - model(0, 0)) / 1e-4, (model(0, 1e-4) - model(0, 0)) / 1e-4])
        fisher += slopes @ np.linalg.solve(covariance, slopes.T)
    bound = np.linalg.inv(fisher)
    errors, maps = np.sqrt(bound.diagonal()), cube.paco().accuracy_maps()
    np.testing.assert_allclose([maps.flux_err[y, x], maps.x_err[y, x], maps.y_err[y, x]], errors, rtol=0.01)
    found = [maps.flux_x_correlation[y, x], maps.flux_y_correlation[y, x], maps.x_y_correlation[y, x]]
    np.testing.assert_allclose(found, (bound / np.outer(errors, errors))[np.triu_indices(3, 1)], atol=0.01)


def test_the_oracle_is_equation_27():
    paco = speckled(20, (41, 41)).paco()
    np.testing.assert_allclose(paco.oracle_map(4, 0.8), (4 + 0.8416) / np.sqrt(paco.fast_map().a), rtol=1e-4)


def test_a_deep_copy_outlives_its_original():
    paco = speckled(12, (41, 41)).paco()
    expected = paco.full_map().b
    paco = speckled(12, (41, 41)).paco()
    paco.fast_map()
    paco = copy.deepcopy(paco)
    speckled(12, (41, 41), seed=1).paco()
    np.testing.assert_array_equal(paco.full_map().b, expected)
