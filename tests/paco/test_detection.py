"""Quick, seeded versions of the runs in benchmarks/detection.py, and the hard scenes."""

from dataclasses import replace

import numpy as np
import pytest

from paco_stream import Coronagraph
from tests import trials
from tests.scenes import BETA_PIC_MAS, airy, nearest, source_free

LINGERING = {
    "rising to the zenith": np.degrees(np.arctan(np.linspace(-60, 0, 40))),
    "after a long cloud": np.r_[np.linspace(0, 2, 30), np.linspace(40, 42, 10)],
}


def limit_at(paco, separation, **options):
    curve = paco.contrast(**options)
    return np.interp(separation, curve.separation_px, curve.achievable)


@pytest.mark.parametrize("setup", [("white", 15, 60), ("drift", 60, 40), ("seeing", 30, 30)])
def test_without_sources_the_snr_has_unit_spread_and_nothing_is_found(setup):
    squares, pixels, _, final = zip(*(trials.null_trial(setup, seed) for seed in range(500, 520)), strict=True)
    assert np.sqrt(np.sum(squares, axis=0) / np.sum(pixels, axis=0)) == pytest.approx(1, abs=0.1)
    assert sum(final) == 0


def test_a_flickering_speckle_of_the_real_data_is_no_bright_source(real_cube):
    assert sum(trials.null_trial(("betapic", 15, 10), seed)[3] for seed in range(12)) == 0


@pytest.mark.parametrize(("probability", "low", "high"), [(0.5, 0.4, 0.6), (0.8, 0.7, 0.9)])
def test_sources_at_the_limit_are_found_as_often_as_claimed(probability, low, high):
    setups = [(("drift", "white", "seeing")[seed % 3], 30, 50) for seed in range(18)]
    outcomes = [
        trials.recovery_trial(setup, 600 + seed, 1, repeats=10, probability=probability)
        for seed, setup in enumerate(setups)
    ]
    for share in np.concatenate(outcomes).mean(axis=0):
        assert low <= share <= high


@pytest.mark.parametrize("final", [False, True])
@pytest.mark.parametrize("factor", [3, 30, 1000])
def test_brighter_sources_are_found(factor, final):
    assert np.mean([trials.recovery_trial(("drift", 30, 40), seed, factor, final) for seed in range(700, 704)]) == 1


@pytest.mark.parametrize("factor", [3, 50, 1000])
@pytest.mark.parametrize("angles", LINGERING.values(), ids=LINGERING)
def test_a_source_that_lies_on_the_same_pixels_in_most_frames_is_found(angles, factor):
    cube = replace(source_free("drift", 40, 0, seed=1), angles=angles)
    place, flux = cube.position(26, 70), factor * limit_at(cube.paco(), 26)
    paco = cube.with_source(*place, flux).paco()
    (source,) = paco.sources()
    assert nearest(paco.peaks(), *place, 1) and source.flux == pytest.approx(
        flux, abs=3 * source.flux_err + 0.01 * flux
    )


def test_the_limit_is_finite_from_2_fwhm_and_lies_above_the_oracle():
    curve = source_free("drift", 60, 40, seed=1).paco().contrast()
    outside = curve.separation_px >= 9
    assert np.all(curve.achievable[outside] > curve.oracle[outside])
    assert np.all((curve.best < curve.worst)[curve.separation_px > 20])
    assert not curve.corrected


def test_a_known_source_does_not_spoil_the_limit():
    cube = source_free("white", 40, 40, seed=3)
    limit = limit_at(cube.paco(), 30)
    assert limit_at(cube.with_source(*cube.position(30, 80), 20 * limit).paco(), 30) == pytest.approx(limit, rel=0.12)


def test_flux_is_unbiased_and_the_errors_cover():
    rows = np.array(
        [trials.photometry_trial((("drift", "white")[seed % 2], 30, 40), seed, 2.5) for seed in range(800, 900)]
    )
    assert abs(rows[:, 1].mean() - 1) < 0.05
    assert 0.6 <= np.mean(np.abs(rows[:, 2:5]) < 1) <= 0.76


def test_beta_pic_b(real_cube):
    (planet,) = real_cube.paco().sources()
    assert planet.separation_px * BETA_PIC_MAS == pytest.approx(452, abs=10)
    assert planet.position_angle_deg == pytest.approx(211.2, abs=1.3)
    assert planet.delta_mag == pytest.approx(8.01, abs=0.25)


@pytest.mark.parametrize(("widening", "tolerance"), [(1, 0.01), (1.03, 0.1)])
@pytest.mark.parametrize("direction", [0, 90, 180], ids=["outwards", "along the arc", "inwards"])
@pytest.mark.parametrize("kind", ["white", "drift"])
def test_a_very_bright_companion_neither_hides_nor_breeds_others(kind, direction, widening, tolerance):
    cube = replace(source_free(kind, 60, 40, seed=9), psf=1e4 * airy(4.5))
    empty, (x, y) = cube.paco(), cube.position(34, 0)
    faint = x + 18 * np.sin(np.radians(direction)), y + 18 * np.cos(np.radians(direction))
    flux, faint_flux = 1000 * limit_at(empty, 34), 2.5 * limit_at(empty, np.hypot(*np.subtract(faint, cube.center)))
    paco = cube.with_source(x, y, flux).with_source(*faint, faint_flux).paco(psf=1e4 * airy(4.5 * widening))
    sources = paco.sources()
    assert len(sources) == 2
    assert nearest(sources, x, y, 0.1).flux == pytest.approx(flux, rel=tolerance)
    assert nearest(sources, *faint, 1.5).flux == pytest.approx(faint_flux, rel=0.35)
    assert 1 <= len(paco.peaks()) <= 2
    assert np.nanmax(paco.fast_map().snr[round(y) - 1 : round(y) + 2, round(x) - 1 : round(x) + 2]) > 10


@pytest.mark.parametrize(
    "others",
    [
        [(33.4, 100, 0.7)],
        [(34.5, 100, 0.7)],
        [(30, 108.6, 0.7)],
        [(35.5, 100, 0.2)],
        [(35.5, 100, 0.7), (32, 111, 0.5)],
    ],
    ids=["three quarters of a FWHM apart", "a FWHM further out", "a FWHM along the arc", "five times fainter", "three"],
)
def test_sources_that_overlap_get_their_own_light_and_errors_that_cover(others):
    deviations = []
    for seed in range(6):
        cube = source_free(("white", "drift")[seed % 2], 40, 50, seed)
        flux = (15, 40, 300)[seed // 2] * limit_at(cube.paco(), 30)
        truth = [(*cube.position(*place), share * flux) for *place, share in [(30, 100, 1), *others]]
        for source in truth:
            cube = cube.with_source(*source)
        sources = cube.paco().sources()
        assert len(sources) == len(truth)
        for x, y, flux in truth:
            found = nearest(sources, x, y, 1.5)
            deviations += [
                (found.flux - flux) / found.flux_err,
                (found.x - x) / found.x_err,
                (found.y - y) / found.y_err,
            ]
    assert 0.6 < np.sqrt(np.mean(np.square(deviations))) < 1.5


@pytest.mark.parametrize("fwhm", [3.9, 5.0, 5.5])
@pytest.mark.parametrize(("kind", "factor"), [("white", 20), ("drift", 60)])
def test_a_psf_of_the_wrong_width_neither_splits_a_source_nor_whitens_its_light_away(kind, factor, fwhm):
    cube = source_free(kind, 40, 50, seed=2)
    flux, peak = factor * limit_at(cube.paco(), 30), cube.psf.max()
    seen = replace(cube, psf=peak * airy(fwhm)).with_source(*cube.position(30, 100), flux)
    (source,) = seen.paco(psf=peak * airy(4.5)).sources()
    # The best match to a pattern that is so many times wider is about as many times brighter.
    assert source.flux == pytest.approx(flux * fwhm / 4.5, rel=0.15)


def test_twenty_field_stars_give_twenty_sources():
    cube, random = source_free("drift", 40, 30, seed=4, shape=(200, 200)), np.random.default_rng(4)
    empty, stars = cube.paco(), [(25 + 3.3 * index, 137.5 * index) for index in range(20)]
    for separation, angle in stars:
        cube = cube.with_source(
            *cube.position(separation, angle), limit_at(empty, separation) * 3 * 100 ** random.random()
        )
    sources = cube.paco().sources()
    assert len(sources) == 20
    assert all(nearest(sources, *cube.position(*star), 1) for star in stars)


def test_smear_enters_limits_and_photometry():
    sharp = source_free("white", 20, 60, seed=6)
    smeared = replace(sharp, smear_deg=5.0)
    assert limit_at(smeared.paco(), 52) > 1.1 * limit_at(sharp.paco(), 52)
    (source,) = smeared.with_source(*sharp.position(52, 200), 0.01).paco().sources()
    assert source.flux == pytest.approx(0.01, rel=0.01)


def test_the_coronagraph_applies_to_limits_and_photometry_alike():
    cube, mask = source_free("white", 30, 60, seed=7), Coronagraph((0, 40), (0, 1), inner_working_angle_px=12)
    corrected = cube.paco(coronagraph=mask)
    assert corrected.contrast().corrected
    assert np.isnan(limit_at(corrected, 11))
    assert limit_at(corrected, 20) == pytest.approx(2 * limit_at(cube.paco(), 20), rel=0.06)
    seen = cube.with_source(*cube.position(20, 0), 0.005).with_source(*cube.position(8, 180), 0.005)
    assert [source.flux for source in seen.paco(coronagraph=mask).sources()] == pytest.approx([0.01], rel=0.02)


def test_the_final_pass_leaves_the_sequence_as_it_was():
    cube = source_free("white", 20, 40, seed=8, shape=(64, 64))
    cube = cube.with_source(*cube.position(18, 0), 0.01)
    paco = cube.paco(19)
    assert len(paco.sources()) == 1 and paco.without_sources().peaks() == []
    paco.add(cube.frames[19], cube.angles[19])
    np.testing.assert_array_equal(paco.fast_map().b, cube.paco().fast_map().b)


@pytest.mark.parametrize("place", [(75, 45), (66, 20), (70, 30), (80, 45), (68, 200)])
def test_a_bright_star_that_is_mostly_off_the_frame_breeds_no_ghosts(place):
    cube = source_free("white", 40, 40, seed=1)
    paco = cube.with_source(*cube.position(*place), 0.1).with_source(*cube.position(30, 120), 2e-4).paco()
    assert len(paco.peaks()) == 1
    assert [round(source.separation_px) for source in paco.sources()] == [30]
