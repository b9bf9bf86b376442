"""The long Monte Carlo runs behind docs/validation.md: python -m benchmarks.detection CLAIM."""

import argparse
import sys
import zlib
from functools import partial

import numpy as np

from benchmarks.pool import run_each
from tests import trials
from tests.scenes import REAL_DATA

SEQUENCES = [(15, 10), (15, 60), (30, 20), (60, 10), (60, 40), (60, 90), (200, 30)]
KINDS = ["white", "drift", "seeing", "wind"] + ["betapic"] * bool(REAL_DATA)
SETUPS = [(kind, *sequence) for kind in KINDS for sequence in SEQUENCES if kind != "betapic" or sequence[0] <= 61]
SETUPS += [(f"{kind} zenith", 40, 80) for kind in KINDS]


def null(run, setups, count):
    print("| noise | frames | rotation | spread of snr by annulus | live false alarms | final |\n" + "|---" * 6 + "|")
    for setup in setups:
        squares, pixels, live, final = zip(*run(trials.null_trial, setup, count), strict=True)
        seen = np.sum(pixels, axis=0) > 0
        spread = np.sqrt(np.sum(squares, axis=0)[seen] / np.sum(pixels, axis=0)[seen])
        passed = spread.min() >= 0.9 and spread.max() <= 1.1 and sum(final) <= max(1, count // 100)
        yield passed, [*setup, f"{spread.min():.2f} to {spread.max():.2f}", sum(live), sum(final)]


def shares(outcomes):
    return [np.mean(zone[np.isfinite(zone)]) for zone in np.concatenate(outcomes).T if np.isfinite(zone).any()]


def recovery(run, setups, count):
    print("| noise | frames | rotation | at the limit: inner, middle, outer |\n" + "|---" * 4 + "|")
    for setup in setups:
        found = shares(run(partial(trials.recovery_trial, factor=1, repeats=10), setup, count // 4))
        yield all(0.4 <= share <= 0.6 for share in found), [*setup, ", ".join(f"{share:.0%}" for share in found)]


def bright(run, setups, count):
    print("| noise | frames | rotation | 3 ×: live, final | 30 × | 1,000 × |\n" + "|---" * 6 + "|")
    for setup in setups:
        found = [
            [
                np.nanmean(run(partial(trials.recovery_trial, factor=factor, final=final), setup, count // 5))
                for final in (False, True)
            ]
            for factor in (3, 30, 1000)
        ]
        yield np.min(found) >= 0.95, [*setup, *(f"{live:.0%}, {final:.0%}" for live, final in found)]


def photometry(run, setups, count):
    print(
        "| noise | frames | rotation | × limit | S/N | flux bias | 1σ covers flux, x, y | ghosts |\n" + "|---" * 8 + "|"
    )
    for setup in setups:
        for factor in (2, 6, 1000):
            rows = np.array(run(partial(trials.photometry_trial, factor=factor), setup, count))
            rows = rows[np.isfinite(rows[:, 0])]
            bias, covered = rows[:, 1].mean() - 1, (np.abs(rows[:, 2:5]) < 1).mean(axis=0)
            passed = abs(bias) < 0.05 and (factor == 1000 or (covered.min() >= 0.6 and covered.max() <= 0.76))
            coverage = ", ".join(f"{share:.0%}" for share in covered)
            yield (
                passed,
                [*setup, factor, f"{np.median(rows[:, 0]):.0f}", f"{bias:+.1%}", coverage, int(rows[:, 5].sum())],
            )


def sampling(run, setups, count):
    print("| noise | frames | rotation | S/N lost by the fast map | a 1× grid | a 4× grid |\n" + "|---" * 6 + "|")
    for setup in setups:
        yield (
            True,
            [*setup, *(f"{1 - share:.1%}" for share in np.mean(run(trials.sampling_trial, setup, count // 5), axis=0))],
        )


def main():
    claims = {claim.__name__: claim for claim in (null, recovery, bright, photometry, sampling)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("claims", nargs="+", choices=claims)
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--only", nargs="*", default=[""], help="set-ups whose name holds this, such as drift-60-40")
    options = parser.parse_args()
    setups = [setup for setup in SETUPS if any(part in "-".join(map(str, setup)) for part in options.only)]
    missed = 0

    def run(trial, setup, count):
        first = zlib.crc32(repr((setup, options.seed)).encode())
        return run_each(partial(trial, setup), range(first, first + count))

    for claim in options.claims:
        for passed, cells in claims[claim](run, setups, options.trials):
            print("|", " | ".join(map(str, cells)), "|" if passed else "| MISSED", flush=True)
            missed += not passed
    sys.exit(1 if missed else 0)


if __name__ == "__main__":
    main()
