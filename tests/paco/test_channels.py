from dataclasses import replace

import numpy as np
import pytest

from paco_stream.paco.channels import Channels
from tests.scenes import source_free


def pair(seed, correlation):
    one, other = (source_free("white", 40, 50, seed=each) for each in (seed, seed + 100))
    return one, replace(one, frames=correlation * one.frames + np.sqrt(1 - correlation**2) * other.frames)


def channels(cubes, full=False):
    return Channels({name: cube.paco() for name, cube in zip("AB", cubes, strict=True)}, full=full)


@pytest.mark.parametrize("correlation", [0, 0.7, 1])
def test_the_combined_map_has_unit_spread_whatever_the_correlation(correlation):
    searches = [channels(pair(seed, correlation)) for seed in range(4)]
    assert np.nanstd([each.snr for each in searches]) == pytest.approx(1, abs=0.06)
    assert not any(each.peaks for each in searches)


def test_a_source_in_one_channel_in_both_or_only_in_their_sum_is_one_detection():
    cubes = pair(1, 0)
    limit = np.interp(42, *[getattr(cubes[0].paco().contrast(), name) for name in ("separation_px", "achievable")])
    fluxes = {0: (3, 0), 120: (0, 3), 240: (300, 200), 60: (0.9, 0.9), 180: (0.9, 0.9), 300: (1, 1)}
    for angle, each in fluxes.items():
        cubes = [
            cube.with_source(*cube.position(42, angle), flux * limit) for cube, flux in zip(cubes, each, strict=True)
        ]
    sources, cleaned = channels(cubes, full=True).extract()
    by_angle = {round(each.source.position_angle_deg / 60) % 6 * 60: each for each in sources}
    assert len(sources) == len(channels(cubes).peaks) == 6 and by_angle.keys() == fluxes.keys()
    assert [by_angle[angle].channel for angle in (0, 120, 240)] == ["A", "B", "A"]
    assert any(max(one.snr for one in each.by_channel.values()) < 5 <= each.source.snr for each in sources)
    for angle, each in by_angle.items():
        for measured, flux in zip(each.by_channel.values(), fluxes[angle], strict=True):
            assert abs(measured.flux - flux * limit) < 3.5 * measured.flux_err
    assert not Channels(cleaned, full=False).peaks


@pytest.mark.parametrize("shares", [(1, 0.3), (0.25, 1)])
@pytest.mark.parametrize("seed", range(3))
def test_a_pair_that_only_one_channel_tells_apart_is_measured_as_two_in_both(seed, shares):
    cubes = pair(seed, 0)
    limit = np.interp(24, *[getattr(cubes[0].paco().contrast(), name) for name in ("separation_px", "achievable")])
    truth = [(*cubes[0].position(24, 40), 8 * limit), (*cubes[0].position(27.7, 40), 7 * limit)]
    for x, y, flux in truth:
        cubes = [cube.with_source(x, y, share * flux) for cube, share in zip(cubes, shares, strict=True)]
    sources = sorted(channels(cubes, full=True).extract()[0], key=lambda each: each.source.separation_px)
    for each, (x, y, flux) in zip(sources, truth, strict=True):
        assert (each.source.x, each.source.y) == pytest.approx((x, y), abs=0.35)
        for measured, share in zip(each.by_channel.values(), shares, strict=True):
            assert abs(measured.flux - share * flux) < 3.5 * measured.flux_err < share * flux
