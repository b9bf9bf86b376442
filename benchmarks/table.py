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
    for *cells, passed in rows:
        print("|", " | ".join(cells), "|" if passed else "| MISSED")
    sys.exit(0 if all(row[-1] for row in rows) else 1)


def within(name, measured_s, required_s):
    return name, f"{measured_s:.3g} s", f"{required_s:g} s", measured_s <= required_s
