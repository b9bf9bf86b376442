"""Ruined frames, thin cloud and changing PSFs."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from paco_stream.config import Instrument, Sequence
from tests import files
from tests.nights import depth_lost, reduced
from tests.scenes import source_free

FLUX = 1e-4


@pytest.fixture(scope="module")
def cube():
    empty = source_free("drift", 60, 50, seed=5)
    return empty.with_source(*empty.position(40, 100), FLUX)


def ruin(cube, frame, cause):
    return {
        "clouds": 0.1 * frame,
        "open loop": 6 * ndimage.gaussian_filter(frame, 4),
        "off the coronagraph": frame + 0.3 * np.pad(cube.psf, ((45, 34), (36, 43))),
        "noise": frame + np.random.default_rng(0).normal(0, 200, frame.shape),
        "saturation": np.where(ndimage.gaussian_filter(frame, 3) > np.percentile(frame, 90), 1e9, frame),
    }[cause]


@pytest.mark.parametrize(
    "ruined", [[0, 7, 15, 16, 17, 30, 41, 50, 59], range(20, 29), range(6)], ids=["scattered", "in a row", "at first"]
)
def test_ruined_frames_cost_nothing_and_each_has_its_reason(config, cube, ruined):
    config = config.model_copy(update={"instrument": Instrument(saturation=1e8)})
    causes = dict(zip(ruined, ["off the coronagraph", "open loop", "clouds", "saturation", "noise"] * 2, strict=False))
    frames = np.array([ruin(cube, frame, causes[n]) if n in causes else frame for n, frame in enumerate(cube.frames)])
    everything = files.frames(replace(cube, frames=frames))
    result = reduced(config, files.psf(cube) + everything)
    good_alone = reduced(config, files.psf(cube) + [file for n, file in enumerate(everything) if n not in causes])
    assert [n for n, frame in enumerate(result.frames) if not frame.accepted] == list(ruined)
    assert all(cause in result.frames[n].reason for n, cause in causes.items())
    assert np.abs(depth_lost(result, good_alone)).max() < 0.1


@pytest.mark.parametrize(
    "light",
    [np.repeat([1, 0.7], 30), np.repeat([0.7, 1], [45, 15]), 0.85 + 0.15 * np.cos(np.arange(60) / 4)],
    ids=["late", "early", "passing"],
)
def test_under_cirrus_limits_and_fluxes_stay_true(config, cube, light):
    """Everything is dimmed, the noise included, so the clear night's numbers are the true ones."""
    clear = reduced(config, files.psf(cube) + files.frames(cube))
    cloudy = reduced(config, files.psf(cube) + files.frames(replace(cube, frames=cube.frames * light[:, None, None])))
    assert [frame.throughput for frame in clear.frames] == [1] * 60
    assert [frame.throughput for frame in cloudy.frames] == pytest.approx(light, abs=0.08)
    assert np.abs(depth_lost(cloudy, clear)).max() < 0.1
    assert abs(2.5 * np.log10(cloudy.detections[0].contrast / FLUX)) < 0.1


def test_sources_at_the_limit_under_cirrus_are_found_half_of_the_time(config):
    """Here the noise is not dimmed, so cloud costs depth, and the limit must say so."""
    empty, light = source_free("drift", 48, 50, seed=6, shape=(96, 96)), np.repeat([1, 0.7, 0.7, 1], 12)[:, None, None]
    noise = np.random.default_rng(0).normal(0, 60, empty.frames.shape)

    def observed(sky):
        return reduced(config, files.psf(sky) + files.frames(replace(sky, frames=sky.frames * light + noise)))

    curve, ratios = observed(empty).curve, []
    limit = np.interp(34, curve.separation_px, np.array(curve.achievable, float))
    found = {0.6: 0, 1.0: 0, 1.6: 0}
    for factor in found:
        for angle in range(0, 360, 30):
            sources = observed(empty.with_source(*empty.position(34, angle), factor * limit)).detections
            found[factor] += len(sources)
            ratios += [source.contrast / (factor * limit) for source in sources if factor > 1]
    assert found[0.6] <= 1 and 3 <= found[1.0] <= 9 and found[1.6] >= 11
    assert abs(2.5 * np.log10(np.mean(ratios))) < 0.1


def test_speckles_that_flare_beside_the_psf_do_not_make_the_rest_cloudy(config, cube):
    frames = cube.frames.copy()
    frames[:3] += 0.25 * (frames[:3] - ndimage.uniform_filter(frames[:3], (1, 9, 9)))
    result = reduced(config, files.psf(cube) + files.frames(replace(cube, frames=frames)))
    assert {frame.throughput for frame in result.frames} == {1}


def test_changing_seeing_is_not_taken_for_cloud(config):
    sky = source_free("seeing", 60, 40, seed=1)
    assert {frame.throughput for frame in reduced(config, files.psf(sky) + files.frames(sky)).frames} == {1}


def psf_at(cube, index, factor):
    return [(f"psf_{index}.fits", files.hdu(factor * cube.psf, index, IMAGETYP="psf", PARANG=None))]


def test_psfs_are_interpolated_in_time_and_their_scatter_enters_the_flux_error(config, cube):
    """The star is at 1.2 for the first 50 frames and then falls to 0.9, so the mean of the PSFs would be too low."""
    (alone,) = reduced(config, files.psf(cube) + files.frames(cube)).detections
    psfs = psf_at(cube, -1, 1.2001) + psf_at(cube, 49.5, 1.2) + psf_at(cube, 60, 0.9)
    (found,) = reduced(config, psfs + files.frames(cube)).detections
    assert alone.contrast / found.contrast == pytest.approx(1.2 - 0.15 / 6, rel=0.005)
    scatter = np.std([1.2, 1.2, 0.9], ddof=1) / 1.1
    assert found.contrast_err / found.contrast == pytest.approx(
        np.hypot(alone.contrast_err / alone.contrast, scatter), rel=0.02
    )


def test_a_psf_under_the_same_cloud_as_its_frames_is_not_counted_twice(config, cube):
    cloudy = replace(cube, frames=cube.frames * np.repeat([1, 0.7], 30)[:, None, None])
    (found,) = reduced(config, psf_at(cube, -1, 1) + files.frames(cloudy) + psf_at(cube, 60, 0.7)).detections
    assert abs(2.5 * np.log10(found.contrast / FLUX)) < 0.05


def test_a_lasting_loss_of_light_is_accepted_and_accounted_for(config, cube):
    dimmed = replace(cube, frames=cube.frames * np.repeat([1, 0.35], [20, 40])[:, None, None])
    result = reduced(config, files.psf(cube) + files.frames(dimmed))
    assert [n for n, frame in enumerate(result.frames) if not frame.accepted] == list(range(20, 29))
    assert abs(2.5 * np.log10(result.detections[0].contrast / FLUX)) < 0.1


def test_users_can_exclude_files_and_planes(config, cube):
    config = config.model_copy(update={"sequence": Sequence(exclude=("frame_00[0-2].fits", "cube.fits[3-5]"))})
    result = reduced(config, [*files.frames(cube, np.s_[:10]), ("cube.fits", files.cube_file(cube, np.s_[10:]))])
    assert [n for n, frame in enumerate(result.frames) if not frame.accepted] == [0, 1, 2, 13, 14, 15]
    assert result.frames[14].reason == "cube.fits: excluded by cube.fits[3-5]"
