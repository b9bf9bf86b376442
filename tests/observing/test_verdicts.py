import re
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest

from paco_stream.config import Goal, Instrument, Mask, Site
from paco_stream.errors import InputError
from paco_stream.observing.future import find_path, time_left
from paco_stream.records import STOP_STATES, ContrastReport, FrameReport, Verdict
from paco_stream.simulate.observation import Companion, Observation
from tests import nights
from tests.nights import Telescope

NIGHT = Observation(n_frames=60, exposure_s=60, size=96, seed=11)


def observed(config, observation=NIGHT, part=slice(None), **settings):
    telescope = Telescope(config.model_copy(update=settings))
    telescope.observe(list(observation.files())[part], refresh=False)
    return telescope


def test_the_forecast_from_a_third_is_close_and_its_band_holds():
    misses = [nights.forecast_misses(nights.cube_of(nights.random_night(seed, True))) for seed in range(9000, 9090)]
    errors, held = (np.concatenate(part) for part in zip(*misses, strict=True))
    assert np.median(np.abs(errors)) <= 0.15
    assert 0.7 <= held.mean() <= 0.9


def test_the_forecast_starts_from_the_measured_contrast_and_needs_rotation():
    cube = nights.cube_of(NIGHT)
    paco = cube.paco(20)
    np.testing.assert_allclose(paco.forecast([]).achievable, paco.contrast().achievable)
    turning, still = paco.forecast(cube.angles[20:]), paco.forecast(np.full(40, cube.angles[19]))
    assert np.all(turning.achievable[20:] < 0.7 * still.achievable[20:])


def test_the_daemon_foresees_the_planned_end(config):
    early = observed(config, part=np.s_[:31]).last(ContrastReport).forecast
    final = nights.cube_of(NIGHT).paco().contrast().achievable
    assert (early.angles_from, early.ends_at, early.steps[-1].minutes) == ("coordinates", "horizon", 120)
    assert early.at_planned_end.minutes == pytest.approx(30)
    assert early.at_planned_end.rotation_deg == pytest.approx(np.ptp(np.unwrap(NIGHT.angles_deg, period=360)), abs=0.1)
    assert np.nanmedian(np.abs(2.5 * np.log10(np.array(early.at_planned_end.achievable, float) / final))) < 0.25


def test_a_goal_is_announced_once_when_injections_bear_it_out():
    goal = Goal(separation_mas=350, delta_mag=12)
    verdicts = nights.verdicts_of(NIGHT, goal)
    states = [verdict.state for verdict in verdicts]
    assert [state for state, before in zip(states, [None, *states], strict=False) if state != before] == [
        "warming_up",
        "keep_observing",
        "goal_reached",
    ]
    count = states.index("goal_reached") + 1
    assert nights.share_found(NIGHT, count, 350, goal.wanted * 10**0.04) >= 0.5
    halfway = verdicts[count // 2]
    assert halfway.minutes_low < count - halfway.n_frames < halfway.minutes_high
    assert halfway.minutes_to_transit == pytest.approx(30 - halfway.n_frames, abs=0.1)
    assert halfway.limited_by == "rotation" and "mag at 350 mas now, 12.0 in about" in halfway.reason


@pytest.mark.parametrize(("start_minutes", "state"), [(-300, "keep_observing"), (-60, "diminishing_returns")])
def test_slow_gains_are_diminishing_returns_only_once_the_transit_is_past(config, start_minutes, state):
    near_zenith = replace(NIGHT.pointing, dec_deg=-29.0)
    night = replace(NIGHT, pointing=near_zenith, exposure_s=180, start_minutes=start_minutes)
    assert observed(config, night).last(Verdict).state == state


def test_the_time_to_go_names_the_part_of_the_goal_that_comes_last(config):
    telescope = observed(config, part=np.s_[:21])
    curve = telescope.last(ContrastReport)
    now = -2.5 * np.log10(np.interp(350, curve.separation_mas, np.array(curve.achievable, float)))
    for rotation, ending in [(50, r" now, 50° in about \d+ min;"), (1, rf" now, {now + 0.3:.1f} in about \d+ min \(")]:
        telescope.night.set_goal(Goal(separation_mas=350, delta_mag=now + 0.3, min_rotation_deg=rotation))
        telescope.wait(0)
        assert re.search(ending, telescope.last(Verdict).reason), telescope.last(Verdict).reason


def test_a_psf_that_is_not_scaled_to_the_star_is_pointed_out(config):
    reasons = [
        observed(
            config, part=np.s_[:21], instrument=Instrument(psf_scale=scale), data_dir=config.data_dir / name / "data"
        )
        .last(ContrastReport)
        .reason
        for name, scale in (("right", 1), ("faint", 1e-7))
    ]
    assert ["psf_scale" in (reason or "") for reason in reasons] == [False, True]


def test_each_kind_of_goal(config):
    telescope = observed(config, replace(NIGHT, companions=(Companion(400, 40, 3e-5),)), np.s_[:41])
    end = datetime.fromtimestamp(NIGHT.starts[40], UTC)
    for goal, state, minutes in [
        ({}, "keep_observing", None),
        ({"min_rotation_deg": 20}, "goal_reached", 0),
        ({"min_rotation_deg": np.ptp(np.unwrap(NIGHT.angles_deg, period=360))}, "keep_observing", 20),
        ({"min_rotation_deg": 170}, "out_of_reach", 0),
        (
            {
                "min_rotation_deg": np.ptp(np.unwrap(NIGHT.angles_deg, period=360)),
                "separation_mas": 400,
                "delta_mag": 12,
            },
            "keep_observing",
            20,
        ),
        ({"separation_mas": 400, "delta_mag": 11, "position_angle_deg": 40}, "goal_reached", 0),
        ({"candidate_snr": 6}, "goal_reached", 0),
        ({"candidate_snr": 14}, "keep_observing", None),
        ({"separation_mas": 400, "delta_mag": 18}, "out_of_reach", 0),
        ({"separation_mas": 400, "delta_mag": 11, "position_angle_deg": 220, "channel": "main"}, "goal_reached", 0),
        (
            {"separation_mas": 400, "delta_mag": 11, "limits": [{"separation_mas": 200, "delta_mag": 10}]},
            "keep_observing",
            None,
        ),
        ({"end_time": end}, "goal_reached", 0),
        ({"end_time": end, "min_rotation_deg": 35}, "out_of_reach", 0),
    ]:
        telescope.night.set_goal(Goal(**goal))
        telescope.wait(0)
        verdict = telescope.last(Verdict)
        assert verdict.state == state, verdict.reason
        assert minutes is None or verdict.minutes_to_go == pytest.approx(minutes, abs=1)


def test_goals_that_cannot_be_judged_are_refused(config):
    goals = {"simulated_STAR": Goal(separation_mas=5000, contrast=0.1)}
    telescope = observed(config, coronagraph=Mask(inner_working_angle_mas=120), target_goals=goals)
    assert "outside the field: the usable range is 123 to 514 mas" in telescope.night.live.problems[0]
    assert telescope.last(Verdict).state != "goal_reached"
    for goal, cause in [
        ({"separation_mas": 100}, "inside the coronagraph"),
        ({"separation_mas": 300, "channel": "H3"}, "H3"),
    ]:
        with pytest.raises(InputError, match=cause):
            telescope.night.set_goal(Goal(**goal))


def test_without_a_psf_it_asks_for_one_and_judges_rotation(config):
    camera = Instrument(calibrations=("psf", "sky"))
    telescope = observed(config, part=np.s_[1:], goal=Goal(separation_mas=300, contrast=0.5), instrument=camera)
    verdict = telescope.last(Verdict)
    assert (verdict.state, verdict.limits[0].achieved) == ("keep_observing", None)
    assert "take a PSF" in verdict.reason and "mag more" in verdict.reason
    telescope.night.set_goal(Goal(min_rotation_deg=20))
    telescope.wait(0)
    assert telescope.last(Verdict).state == "goal_reached"
    assert "still to take: PSF, sky frames" in telescope.last(Verdict).reason


@pytest.mark.parametrize("cause", ["clouds", "open loop"])
def test_ruined_frames_are_a_data_problem_until_they_pass(config, cause):
    names, seeing_disk = list(NIGHT.files())[:31], 1e6 * np.exp(-np.hypot(*np.indices((96, 96)) - 47.5) / 40)
    for index, (_, hdu) in enumerate(names[16:26]):
        hdu.data = 0.2 * hdu.data if cause == "clouds" else np.random.default_rng(index).poisson(seeing_disk)
    telescope = Telescope(config)
    telescope.observe(names)
    assert [report.accepted for report in telescope.all(FrameReport)] == [True] * 15 + [False] * 10 + [True] * 5
    problems = [index for index, verdict in enumerate(telescope.all(Verdict)) if verdict.state == "data_problem"]
    assert problems == list(range(17, 26))
    assert cause in telescope.all(Verdict)[20].reason


@pytest.mark.parametrize("exposure_s", [5, 17 * 60])
def test_a_stall_is_judged_against_the_cadence(config, exposure_s):
    names = list(replace(NIGHT, exposure_s=exposure_s, n_frames=6).files())
    telescope = Telescope(config)
    telescope.observe(names[:-1])
    telescope.wait(1.2 * exposure_s + 5)
    assert telescope.last(Verdict).state != "data_problem"
    telescope.wait(0.35 * exposure_s + 15)
    assert "Data problem: no file" in telescope.last(Verdict).reason
    telescope.observe(names[-1:])
    assert telescope.last(Verdict).state not in (*STOP_STATES, "data_problem")


@pytest.mark.parametrize("dec", [-60, -30, -20, 10])
@pytest.mark.parametrize("sign", [1, -1])
def test_future_angles_follow_the_sky_with_or_without_coordinates(dec, sign):
    night = replace(NIGHT, pointing=replace(NIGHT.pointing, dec_deg=dec), n_frames=90, start_minutes=-50)
    times, angles = night.starts + 30, 17 + sign * np.unwrap(night.angles_deg, period=360)
    wrong = replace(night.pointing, ra_deg=night.pointing.ra_deg + 45)
    for pointing, origin, share in [(night.pointing, "coordinates", 1e-6), (None, "fit", 0.03), (wrong, "fit", 0.03)]:
        path = find_path(times[:30], angles[:30] % 360, pointing)
        assert path.origin == origin
        assert np.abs((path.angles(times[30:]) - angles[30:] + 180) % 360 - 180).max() < share * np.ptp(angles)
        assert path.transit == pytest.approx(night.starts[50], abs=90)


def test_the_future_is_cut_at_twilight_and_at_the_pointing_limits():
    # At Paranal on 2027-01-02 the Sun rises to −12° at 09:02 UTC.
    dawn, high = datetime(2027, 1, 2, 9, 2, tzinfo=UTC).timestamp(), replace(NIGHT.pointing, ra_deg=170)
    assert time_left(dawn - 3600, high, Site(), None, 7200) == (pytest.approx(3600, abs=120), "twilight")
    left, end = time_left(NIGHT.starts[-1], NIGHT.pointing, Site(min_altitude_deg=60), None, 7200)
    assert end == "pointing limit"
    assert NIGHT.pointing.altitude_deg(NIGHT.starts[-1] + left) == pytest.approx(60, abs=0.2)
