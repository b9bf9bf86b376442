from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from paco_stream import Paco
from paco_stream.paco import Psf
from tests.scenes import Cube, airy, gaussian, source_free


@pytest.fixture(scope="module")
def cube():
    return source_free("drift", 30, 40, seed=5, shape=(90, 90))


def damaged(cube, where, value):
    frames = cube.frames.copy()
    frames[where] = value
    return replace(cube, frames=frames)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 65535.0, 0.0, 1e30])
@pytest.mark.parametrize("frames", [slice(None), 0, 2, 17], ids=["always", "first", "early", "later"])
@pytest.mark.parametrize("size", [1, 6])
def test_bad_pixels_cost_only_their_neighbourhood(cube, value, frames, size):
    clean = cube.paco().fast_map()
    paco = damaged(cube, np.s_[frames, 44 : 44 + size, 70 : 70 + size], value).paco()
    found = paco.fast_map()
    radius = np.hypot(*(np.indices((90, 90)) - np.array(cube.center)[::-1, None, None]))
    far = (radius > 5) & (radius < 17)
    np.testing.assert_allclose(found.b[far] / np.sqrt(found.a[far]), clean.b[far] / np.sqrt(clean.a[far]), atol=2e-3)
    assert np.isfinite(found.snr[(radius > 7) & (radius < 38)]).mean() > (0.999 if size == 1 else 0.9)
    assert paco.peaks() == []
    assert paco.sources() == []


def test_a_zeroed_centre_is_not_measurable_and_the_rest_is(cube):
    radius = np.hypot(*(np.indices((90, 90)) - np.array(cube.center)[::-1, None, None]))
    paco = damaged(cube.with_source(*cube.position(25, 0), 3e-4), np.s_[:, radius < 10], 0).paco()
    assert np.isnan(paco.fast_map().snr[radius < 8]).all()
    assert np.isfinite(paco.fast_map().snr[(radius > 13) & (radius < 38)]).all()
    assert [round(source.separation_px) for source in paco.sources()] == [25]


@pytest.mark.parametrize("frame", [0, 3, 20])
def test_a_cosmic_ray_is_cleaned_away(cube, frame):
    hit = damaged(cube, (frame, [70, 71, 72, 73], [30, 31, 31, 32]), 1e7).paco().fast_map()
    assert np.nanmax(np.abs(hit.snr - cube.paco().fast_map().snr)) < 0.5


def test_the_charge_that_leaks_around_a_cosmic_ray_goes_with_it(cube):
    frames = cube.frames.copy()
    frames[20, 69:72, 29:32] += 1e7 * np.outer(*[[0.2, 1, 0.2]] * 2)
    assert np.nanmax(np.abs(replace(cube, frames=frames).paco().fast_map().snr - cube.paco().fast_map().snr)) < 0.5


def test_a_flash_on_its_ring_does_not_hide_a_source():
    cube = source_free("white", 40, 50, seed=3)
    frames = cube.with_source(*cube.position(35, 100), 4e-5).frames
    frames[8] += cube.with_source(*cube.position(35, 75), 0.01).frames[8] - cube.frames[8]
    paco = replace(cube, frames=frames).paco()
    assert [round(source.position_angle_deg) for source in paco.sources()] == [100] and len(paco.peaks()) == 1


@pytest.mark.parametrize("frame", [5, 35], ids=["among most frames", "among the few"])
def test_a_flash_is_no_detection_either_where_the_field_lingers(frame):
    cube = replace(source_free("white", 40, 0, seed=3), angles=np.r_[np.linspace(0, 2, 30), np.linspace(40, 42, 10)])
    frames = cube.frames.copy()
    frames[frame] = cube.with_source(*cube.position(28, 100), 0.1).frames[frame]
    paco = replace(cube, frames=frames).paco()
    assert paco.peaks() == paco.sources() == []


@pytest.mark.parametrize("flux", [1e-3, 1e-1])
def test_a_flash_as_wide_as_a_star_is_no_detection(cube, flux):
    frames = cube.frames.copy()
    frames[12] = cube.with_source(*cube.position(28, 100), flux).frames[12]
    paco = replace(cube, frames=frames).paco()
    assert paco.peaks() == paco.sources() == []


def test_a_source_whose_glare_fills_the_field_is_found_and_leaves_no_limit():
    frames = np.random.default_rng(1).normal(size=(14, 61, 75))
    cube = Cube(frames, np.linspace(0, 70, 14), gaussian(4), (37.0, 30.0), 4).with_source(37, 45, 1e7)
    paco = cube.paco()
    assert [(round(peak.x), round(peak.y)) for peak in paco.peaks()] == [(37, 45)]
    assert np.isnan(paco.contrast().achievable).all()


def test_a_flickering_hot_pixel_is_no_detection(cube):
    flicker = 1e6 * (np.random.default_rng(0).random(30) > 0.5)
    assert damaged(cube, np.s_[:, 20, 60], flicker).paco().sources() == []


def test_byte_order_integers_and_wrapped_angles_change_nothing(cube):
    whole = replace(cube, frames=np.round(cube.frames), angles=np.linspace(160, 200, 30))
    stored = replace(whole, frames=whole.frames.astype(">i4"), angles=(whole.angles + 180) % 360 - 180)
    np.testing.assert_allclose(stored.paco().fast_map().snr, whole.paco().fast_map().snr, atol=1e-3)
    assert stored.paco().rotation_deg == pytest.approx(40)


def test_a_refused_frame_changes_nothing(cube):
    paco = cube.paco()
    for frame, angle, cause in [
        (np.zeros((90, 91)), 0, "shape"),
        (np.zeros(90), 0, "two dimensions"),
        (np.full((90, 90), np.nan), 0, "no finite pixel"),
        (cube.frames[0], np.nan, "angle_deg"),
    ]:
        with pytest.raises(ValueError, match=cause):
            paco.add(frame, angle)
    np.testing.assert_array_equal(paco.fast_map().snr, cube.paco().fast_map().snr)


@pytest.mark.parametrize(
    ("count", "step", "frames", "reason"),
    [
        (1, 5, None, "too few frames"),
        (7, 5, None, "too few frames"),
        (30, 0, None, "too little rotation"),
        (30, 2, 1.0, "varies"),
    ],
)
def test_what_cannot_be_known_is_nan_with_a_reason(cube, count, step, frames, reason):
    bright = cube.with_source(*cube.position(20, 0), 1e-2) if frames is None else damaged(cube, np.s_[:], frames)
    paco = replace(bright, angles=step * np.arange(30.0)).paco(count)
    assert reason in paco.fast_map().reason
    assert np.isnan(paco.fast_map().snr).all() and np.isnan(paco.full_map().snr).all()
    assert np.isnan(paco.contrast().achievable).all()
    assert np.isnan(paco.forecast([0.0]).achievable).all()
    assert paco.sources() == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"psf": np.zeros((21, 21))}, "no star"),
        ({"psf": np.random.default_rng(0).normal(size=(31, 31))}, "no star"),
        ({"psf": gaussian(4).clip(max=0.6)}, "saturated"),
        ({"psf": gaussian(8, 41).clip(max=0.7) + np.random.default_rng(0).normal(0, 2e-3, (41, 41))}, "saturated"),
        ({"psf": np.ones(9)}, "shape"),
        ({"patch_radius": 8}, "patch_radius"),
        ({"center": (np.nan, 1)}, "center"),
    ],
)
def test_unusable_arguments_are_named(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        Paco(**{"psf": gaussian(4)} | arguments)


@pytest.mark.parametrize("fwhm", [2.5, 4.5, 9])
def test_the_psf_is_centred_and_measured_whatever_its_framing(fwhm):
    rows, columns = np.indices((50, 64))
    shown = [7 * 2 ** (-4 * ((columns - x) ** 2 + (rows - y) ** 2) / fwhm**2) for x, y in [(40.3, 20.5), (25, 26.8)]]
    psf = Psf(np.array(shown))
    assert (psf.fwhm, psf.peak) == pytest.approx((fwhm, 7), rel=0.02)
    assert ndimage.center_of_mass(psf.image) == pytest.approx((psf.reach, psf.reach), abs=0.01)


def test_the_patch_follows_the_psf():
    assert [Paco(airy(fwhm)).patch_radius for fwhm in (2.2, 4.5, 4.7, 12)] == [2, 4, 4, 7]
