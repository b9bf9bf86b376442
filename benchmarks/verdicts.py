"""The forecast and the verdict over simulated nights: python -m benchmarks.verdicts."""

import argparse
import sys
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from benchmarks.pool import run_each
from paco_stream.config import Goal
from paco_stream.records import STOP_STATES
from tests import nights
from tests.scenes import REAL_DATA, beta_pic

GOAL = Goal(separation_mas=400, delta_mag=12.5)


@dataclass(frozen=True)
class Outcome:
    steady: bool
    minutes: float
    """Until the first verdict to stop, or the end of the night's two hours."""
    hindsight_minutes: float
    """Until the goal was first met, or infinity."""
    lateness: float | None
    confirmed: bool | None
    taken_back: bool
    stopped_before_a_gainful_transit: bool
    gave_up_wrongly: bool


def forecast(seed):
    return nights.forecast_misses(nights.cube_of(nights.random_night(seed, steady=seed % 3 > 0)))


def follow(seed):
    """One star and one goal under many skies. Every third night has changing seeing, and every fourth no goal."""
    steady, goal = (
        seed % 3 > 0,
        GOAL if seed % 4 else Goal(separation_mas=GOAL.separation_mas, min_gain_mag_per_hour=0.6),
    )
    night = nights.random_night(seed, steady, frames=(72,), minutes=(120, 120), log_photons=(9, 9))
    verdicts = nights.verdicts_of(night, goal)
    states = [verdict.state for verdict in verdicts]
    limits = ndimage.median_filter([verdict.limits[0].achieved or 1 for verdict in verdicts], 5, mode="nearest")
    met = next((count for count, limit in enumerate(limits, 1) if limit <= GOAL.wanted), np.inf)
    stop = next((count for count, state in enumerate(states, 1) if state in STOP_STATES), len(states))
    last, reached = verdicts[stop - 1], states[stop - 1] == "goal_reached"
    return goal, Outcome(
        steady=steady,
        minutes=stop * night.exposure_s / 60,
        hindsight_minutes=met * night.exposure_s / 60,
        lateness=(stop - min(met, len(states))) / len(states) if reached else None,
        confirmed=nights.share_found(night, stop, GOAL.separation_mas, GOAL.wanted * 10**0.04) >= 0.5
        if reached
        else None,
        taken_back=any(state not in STOP_STATES for state in states[stop:]),
        stopped_before_a_gainful_transit=last.state == "diminishing_returns"
        and last.minutes_to_transit > 0
        and limits[-1] < limits[stop - 1] / 10**0.04,
        gave_up_wrongly=last.state == "out_of_reach" and met < np.inf,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nights", type=int, default=72)
    parser.add_argument("--seed", type=int, default=50_000)
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + options.nights)
    forecasts = dict(zip(seeds, run_each(forecast, seeds), strict=True))
    errors, changing = (
        np.concatenate([misses for seed, (misses, _) in forecasts.items() if (seed % 3 > 0) == steady])
        for steady in (True, False)
    )
    held = np.concatenate([inside for _, inside in forecasts.values()])
    followed = run_each(follow, seeds)
    every, aimed = [night for _, night in followed], [night for goal, night in followed if goal == GOAL]
    reached, steady = (
        [night for night in aimed if night.confirmed is not None],
        [night for night in every if night.steady],
    )
    confirmed, late = sum(night.confirmed for night in reached), np.median([night.lateness for night in reached])
    taken_back, early = (
        sum(night.taken_back for night in steady),
        sum(night.stopped_before_a_gainful_transit for night in every),
    )
    fixed = sorted(min(night.hindsight_minutes, 120) for night in aimed)[len(reached) - 1]
    rows = [
        (
            "forecast from a third, steady seeing: median error",
            f"{np.median(abs(errors)):.2f} mag",
            np.median(abs(errors)) <= 0.15,
        ),
        ("the same in changing seeing", f"{np.median(abs(changing)):.2f} mag", True),
        ("its 80% band holds the outcome, all nights", f"{held.mean():.0%}", 0.7 <= held.mean() <= 0.9),
        (
            "`goal_reached` confirmed within 0.1 mag",
            f"{confirmed} of {len(reached)} nights",
            confirmed >= 0.9 * len(reached),
        ),
        ("announced after hindsight, median", f"{late:.0%} of the sequence", late <= 0.1),
        ("`diminishing_returns` before a gainful transit", f"{early} of {len(every)} nights", early == 0),
        (
            "a stop taken back in steady seeing",
            f"{taken_back} of {len(steady)} nights",
            taken_back <= 0.05 * len(steady),
        ),
        (
            "`out_of_reach`, though the goal was met later",
            f"{sum(night.gave_up_wrongly for night in aimed)} of {len(aimed)} nights",
            True,
        ),
        ("mean time on target, following the verdict", f"{np.mean([night.minutes for night in aimed]):.0f} min", True),
        ("fixed duration that meets the goal as often", f"{fixed:.0f} min", True),
    ]
    if REAL_DATA:
        errors, held = nights.forecast_misses(beta_pic())
        rows.append(
            (
                "β Pic from a third: median error, band",
                f"{np.median(abs(errors)):.2f} mag, {held.mean():.0%}",
                np.median(abs(errors)) <= 0.15,
            )
        )
    for *cells, passed in rows:
        print("|", " | ".join(cells), "|" if passed else "| MISSED")
    sys.exit(0 if all(row[-1] for row in rows) else 1)


if __name__ == "__main__":
    main()
