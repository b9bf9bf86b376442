import numpy as np
import pytest
from astropy.io import fits
from scipy import fft, ndimage

from paco_stream.calibration.backgrounds import Background, Block, flat_field
from paco_stream.calibration.bad_pixels import Filler, outliers
from paco_stream.calibration.centring import centre_of_core, centre_of_halo, centre_of_spots
from paco_stream.calibration.resampling import Picture
from paco_stream.calibration.starlight import find_halo, shows_psf
from paco_stream.calibration.tracking import Tracker, View
from tests.literal import on_detector
from tests.raw_nights import Optics, real
from tests.scenes import airy

OPTICS = Optics(1e7 * airy(3.6, 65), 3.5, seed=0, level=1e-3)
RANDOM = np.random.default_rng(0)


def speckles(star=(80, 80), stretch=1.0):
    return np.float32(OPTICS.image((161, 161), star, stretch=stretch))


@pytest.mark.parametrize("shift", [(0, 0), (0.25, -0.4), (0.5, 0.5), (-7.3, 11.8), (0.1, 0.9)])
def test_the_real_waffle_frame_is_centred_to_a_tenth_of_a_pixel(real_cube, shift):
    frame = np.pad(fits.getdata(real("irdis/waffle_151.fits")).astype(float), 60, "edge")
    moved = np.float32(fft.ifft2(ndimage.fourier_shift(fft.fft2(frame), shift[::-1])).real)
    found = centre_of_spots(Picture(moved), find_halo(moved, 3.7), 46.0, 45, 3.7)
    assert np.hypot(*(np.subtract(found, 135) - shift)) < 0.1


def test_speckles_are_not_taken_for_spots():
    assert centre_of_spots(Picture(speckles()), (80, 80), 46.0, 45, 3.6) is None


@pytest.mark.parametrize("core", [False, True])
def test_the_star_is_found_by_its_hole_or_its_saturated_core(core):
    image = np.float32(np.minimum(OPTICS.image((161, 161), (77.3, 84.6), [(0, 0, float(core))]), 3e5))
    image += np.float32(RANDOM.normal(0, 5, image.shape))
    picture, guess = Picture(image), find_halo(image, 3.6)
    found = centre_of_core(picture, guess, 3.6) if core else centre_of_halo(picture, guess, 3.6)[0]
    assert found == pytest.approx((77.3, 84.6), abs=0.15)


@pytest.mark.parametrize("companion", [0, 0.5])
def test_a_smooth_halo_is_followed_and_a_bright_companion_is_not(companion):
    (rows, columns), views = np.indices((161, 161)), []
    stars = np.array([80.3, 79.1]) + np.random.default_rng(1).normal(0, 0.5, (30, 2))
    for index, (x, y) in enumerate(stars):
        radius, (u, v) = np.hypot(columns - x, rows - y), on_detector(x, y + 25, 2 * index, (x, y))
        halo = (1 - np.exp(-((radius / 7) ** 4))) / (1 + (radius / 12) ** 2) ** 1.3
        light = 3000 * (halo + companion * np.exp(-((columns - u) ** 2 + (rows - v) ** 2) / 5.8))
        noisy = light + np.random.default_rng(index).normal(0, 10, light.shape)
        views.append(View(Picture(np.float32(noisy)), np.zeros(2), index))
    tracker = Tracker(views[:16:2], 4.0, [], None, "auto")
    assert np.abs([tracker.follow(view).position for view in views] - stars).max() < 0.25


def test_moving_and_stretching_keeps_the_speckles():
    moved = Picture(speckles((80.4, 79.3), stretch=1.05)).around((80.4, 79.3), 60, 1.05)
    true = speckles()[20:-20, 20:-20]
    assert np.std(moved - true) < 0.004 * np.std(true)


def test_bad_pixels_are_found_and_filled_and_a_star_is_left_alone():
    clean = speckles() + np.float32(OPTICS.image((161, 161), (120, 120), [(0, 0, 0.01)], halo=False))
    bad = RANDOM.random(clean.shape) < 0.03
    bad[30:33, 40:43], bad[117:124, 117:124] = True, False
    image = np.where(bad, RANDOM.choice([0, 5e4], clean.shape), clean + RANDOM.normal(0, 3, clean.shape)).astype(
        np.float32
    )
    found = outliers(image, 3.6)
    assert found[bad & (np.abs(image - clean) > 500)].mean() > 0.97 and not found[118:123, 118:123].any()
    errors = (Filler(bad, 3.6).fill(image) - clean)[bad & (clean > 1000)]
    assert np.median(np.abs(errors)) < 0.01 * np.median(clean[bad & (clean > 1000)])


@pytest.mark.parametrize("fwhm", [3.0, 4.5, 8.0, 12.0])
def test_a_psf_is_told_from_a_saturated_star_at_any_fraction_of_a_pixel(fwhm):
    optics = Optics(airy(fwhm, 129), 4, 0)

    def star(peak):
        light = optics.image((101, 101), 50 + RANDOM.random(2), [(0, 0, peak)], halo=False)
        return np.float32(np.minimum(light, 1e4) + RANDOM.normal(0, 20, light.shape))

    assert all(shows_psf(star(9e3), fwhm) for _ in range(20))
    assert not any(shows_psf(star(3e4), fwhm) for _ in range(20))


def test_skies_are_interpolated_in_time_and_their_noise_is_left_out():
    pattern, slope = RANDOM.normal(0, 100, (96, 96)), np.linspace(0, 50, 96)
    skies = [np.float32(pattern + step * slope + RANDOM.normal(0, 5, (96, 96))) for step in (0, 1)]
    background = Background([Block(0, 1, skies[0].copy), Block(100, 1, skies[1].copy)], np.mean(skies, axis=0), 5)
    change = (background.at(75) - background.at(0) - 0.75 * slope)[:, 15:-15]
    assert np.std(change) < 1 and np.std(background.at(50) - pattern - slope / 2) < 4


def test_flats_of_two_levels_need_no_dark():
    gain, bias = 1 + 0.05 * RANDOM.normal(size=(40, 40)), RANDOM.normal(500, 200, (40, 40))
    dim, bright = (np.float32(bias + level * gain) for level in (1000, 9000))
    for flat in flat_field([dim.copy, bright.copy], None), flat_field([bright.copy], np.float32(bias)):
        assert np.std(flat / gain) < 1e-5 and np.median(flat) == pytest.approx(1, abs=0.01)
