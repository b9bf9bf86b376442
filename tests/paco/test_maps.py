"""a and b against the literal algorithms."""

import copy
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numba
import numpy as np
import pytest
from scipy import ndimage

from paco_stream import Paco
from paco_stream.paco.kernels.sampling import bilinear_patches
from paco_stream.paco.track import Track, nearest_patches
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


def test_a_frame_of_several_tiles_turned_by_right_angles():
    cube = speckled(9, (150, 140))
    assert_literal(Cube(cube.frames, np.arange(9) * 45.0, cube.psf, (70.0, 75.0), 4.5), radius=2)


@pytest.mark.parametrize("center", [(100.3, 40.6), (3.2, 70.9), (-20.5, 30.0)])
def test_tiles_meet_without_a_seam_at_any_angle(center):
    cube = speckled(19, (75, 205))
    turn = 360 if center[0] > 50 else 50
    angles = np.random.default_rng(3).uniform(-turn / 2, turn / 2, 19)
    assert_literal(replace(cube, angles=angles, center=center), radius=3)


def test_a_tile_whose_edge_meets_a_cell_s_stays_within_its_strip_s_memory():
    script = """
import numpy as np
from paco_stream import Paco
from tests.scenes import gaussian
paco, random = Paco(gaussian(3), center=(128, 146), patch_radius=3), np.random.default_rng(0)
for angle in np.linspace(270, 290, 8):
    paco.add(random.normal(size=(256, 256)), angle)
for _ in range(5):
    paco.scene.sums(full=False)
"""
    # Each large block then has pages of its own, and a step before one is a segmentation fault.
    strict = os.environ | {"MALLOC_MMAP_THRESHOLD_": "65536"}
    assert subprocess.run([sys.executable, "-c", script], env=strict, cwd=Path(__file__).parents[2]).returncode == 0


def test_the_full_map_counts_each_frame_once_where_tiles_meet():
    cube = speckled(11, (80, 140))
    found = cube.paco().full_map(2)
    # A frame lost or counted twice would show as a step of 9% in a.
    for x in np.arange(62, 76, 0.5):
        a, _ = literal.algorithm_1(
            cube.frames, cube.angles, lambda dx, dy: 2 ** (-4 * (dx**2 + dy**2) / 4.5**2), cube.center, 4, x, 44.5
        )
        assert found.a[89, round(2 * x)] == pytest.approx(a, rel=0.02)


def test_single_and_double_precision_frames_give_the_same_map():
    cube = speckled(12, (41, 41))
    single = replace(cube, frames=cube.frames.astype(np.float32))
    double = replace(cube, frames=single.frames.astype(float))
    np.testing.assert_array_equal(single.paco().fast_map().snr, double.paco().fast_map().snr)


def test_a_processor_with_narrower_vectors_gives_the_same_maps(tmp_path):
    tests = "tiles_meet or every_patch_radius or algorithm_1 or cramer_rao or injections"
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", __file__, "-k", tests],
        env=os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout


def test_injections_are_scored_as_if_they_were_in_the_frames():
    cube, (x, y), fluxes = speckled(25, (51, 51)), (33.3, 17.6), np.array([0, 3, 40, 500, -500])
    scene = cube.paco().scene
    centres, _ = nearest_patches(scene, x, y)
    track = Track(scene, centres, models=1)
    track.set_model(1, scene.source_stamps(x, y))
    for flux, scores, precision in zip(fluxes, *track.scores(fluxes * scene.amplitude_of_star), strict=True):
        frames = cube.with_source(x, y, flux).frames
        for (column, row), own_scores, own_precision in zip(centres, scores.T, precision, strict=True):
            c, d = (each[..., column - 4] for each in literal.filter_row(frames, row, cube.psf, 4))
            np.testing.assert_allclose(own_scores / np.sqrt(own_precision), d / np.sqrt(c), atol=0.01)


@pytest.mark.parametrize(("length", "error_px"), [(5, 1e-4), (300, 5)])
def test_the_patches_of_a_track_weigh_as_much_as_its_frames_and_lie_about_its_middle(length, error_px):
    track = np.linspace((20.3, 40.0), (20.3 + length, 40.0 + length / 3), 90)
    centres, weights = bilinear_patches(track)
    assert len(centres) <= 32
    assert weights.sum() == pytest.approx(90)
    assert weights.sum(axis=0) @ centres / 90 == pytest.approx(track.mean(axis=0), abs=error_px)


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


def test_the_search_after_taking_a_source_out_sees_the_whole_field_as_it_then_is():
    cube = replace(speckled(16, (150, 330)), center=(60.4, 70.2))
    paco = cube.with_source(*cube.position(30, 250), 300).paco()
    assert len(paco.sources()) == 1
    partly, anew = paco.extraction().latest.sums, paco.without_sources().survey(full=True).sums
    for name, image in vars(anew).items():
        np.testing.assert_allclose(getattr(partly, name), image, atol=1e-4 * image.std())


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
