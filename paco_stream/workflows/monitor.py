"""The live view for a terminal of 80 × 24, or for a pipe."""

import time
from datetime import UTC, datetime

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from paco_stream.errors import printable
from paco_stream.phrases import describe_detection
from paco_stream.values import limit_at, magnitudes
from paco_stream.wire.board import Board
from paco_stream.wire.captions import ages_of, facts_of, headline_of

_STYLES = {
    "keep_observing": "bold black on bright_cyan",
    "goal_reached": "bold black on bright_green",
    "diminishing_returns": "bold black on bright_yellow",
    "out_of_reach": "bold black on bright_magenta",
    "data_problem": "bold bright_white on red",
    "lost": "bold bright_white on red",
}
_SEPARATIONS_MAS, _SEPARATIONS_PX = (100, 200, 300, 500, 750, 1000, 2000), (5, 10, 20, 40, 80, 160)
_MOST_CANDIDATES = 4
_TICK_S = 0.25


def monitor(board: Board, console: Console) -> None:
    """Until it is interrupted."""
    if not console.is_terminal or console.is_dumb_terminal:
        return _print_changes(board)
    with Live(console=console, screen=True, auto_refresh=False) as live:
        while True:
            live.update(screen(board, console), refresh=True)
            time.sleep(_TICK_S)


def screen(board: Board, console: Console) -> Group:
    """Each part has a share of the lines, so that no long reason can push the problems off the screen."""
    headline, width = headline_of(board), console.width

    def lines(text: str, most: int, style: str = "") -> list[Text]:
        wrapped = list(Text(printable(text), style).wrap(console, width))
        if wrapped[most:]:
            wrapped[most - 1].append(" " * width)
            wrapped[most - 1].truncate(width, overflow="ellipsis")
        return wrapped[:most]

    to_go = f"   {headline.to_go} to go" if headline.to_go else ""
    shown = [Text(f" {headline.title.upper()}{to_go}".ljust(width), _STYLES.get(headline.state, "bold reverse"))]
    shown += [
        *lines(headline.reason, 3),
        Text(),
        *lines(_joined(facts_of(board)), 2),
        *lines(_joined(ages_of(board)), 1, "dim"),
        Text(),
    ]
    for part in filter(None, (_contrast_lines(board), _candidate_lines(board))):
        shown += [line for text in part for line in lines(text, 1, "bold" if text is part[0] else "")] + [Text()]
    room, problems = max(console.height - len(shown), 1), [f"! {problem}" for problem in board.problems]
    if len(problems) > room:
        problems[room - 1 :] = [f"! and {len(problems) - room + 1} more: see paco-stream status"]
    return Group(*shown, *(line for text in problems for line in lines(text, room // len(problems), "yellow")))


def _print_changes(board: Board) -> None:
    """One block of lines for each change, without the clocks that always run."""
    printed: object = None
    # The first words should not be that there is no daemon, if there is one.
    deadline = time.monotonic() + 2
    while not board.is_connected and time.monotonic() < deadline:
        time.sleep(0.05)
    while True:
        headline = headline_of(board)
        body = [
            _joined(facts_of(board)),
            *_contrast_lines(board),
            *_candidate_lines(board),
            *(f"problem: {each}" for each in board.problems),
        ]
        if (now := ("lost" if headline.state == "lost" else headline, body)) != printed:
            first = f"{datetime.now(UTC):%H:%M:%S} {headline.title}: {headline.reason}"
            print(printable(first), *(f"  {printable(line)}" for line in body if line), sep="\n", flush=True)
            printed = now
        time.sleep(_TICK_S)


def _joined(facts: dict[str, str]) -> str:
    return " | ".join(f"{name} {value if len(value) < 40 else value[:39] + '…'}" for name, value in facts.items())


def _contrast_lines(board: Board) -> list[str]:
    channels = board.sequence["channels"] if board.sequence and board.is_connected else ()
    curves = [message.data for channel in channels if (message := board.last("contrast", channel))]
    if not (curves and any(curves[0]["achievable"])):
        return []
    unit, usual = ("mas", _SEPARATIONS_MAS) if curves[0]["separation_mas"][0] else ("px", _SEPARATIONS_PX)
    wanted = tuple(
        at for at in usual if curves[0][f"separation_{unit}"][0] <= at <= curves[0][f"separation_{unit}"][-1]
    )

    def depth(curve: dict[str, list[float]], at: float) -> str:
        limit = limit_at(at, curve[f"separation_{unit}"], curve["achievable"])
        return f"{magnitudes(limit):.1f} mag" if limit > 0 else "–"

    rows = [["limit at", *(f"{at} {unit}" for at in wanted)]]
    rows += [
        [curve["channel"] if curves[1:] else f"{curve['threshold']:g}σ", *(depth(curve, at) for at in wanted)]
        for curve in curves
    ]
    return ["".join(cell.ljust(10) for cell in row).rstrip() for row in rows]


def _candidate_lines(board: Board) -> list[str]:
    if not (board.is_connected and (report := board.detections)):
        return []
    rows = [describe_detection(found) for found in report["detections"]]
    if not rows:
        return ["No detections" if report["final"] else "No candidates"]
    table = [list(rows[0]), *(list(row.values()) for row in rows[:_MOST_CANDIDATES])]
    more = [f"and {len(rows) - _MOST_CANDIDATES} more"] * (len(rows) > _MOST_CANDIDATES)
    return [
        "".join(cell.ljust(width) for cell, width in zip(row, (5, 13, 12, 9, 20, 5), strict=True)).rstrip()
        for row in table
    ] + more
