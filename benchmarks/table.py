"""What every benchmark prints."""

import sys
import time


def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def conclude(title, rows):
    """Each row is a name, a figure, the required one, and whether that is met. Exits with 1 if one is not."""
    print(f"| {title} | measured | required |\n|---|---|---|")
    all_met = True
    for *cells, is_met in rows:
        print("|", " | ".join(cells), "|" if is_met else "(missed) |", flush=True)
        all_met &= bool(is_met)
    sys.exit(0 if all_met else 1)


def within(name, measured_s, required_s):
    return name, f"{measured_s:.3g} s", f"{required_s:g} s", measured_s <= required_s
