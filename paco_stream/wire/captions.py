"""A daemon's state in the words that both live views show."""

from dataclasses import dataclass

from paco_stream.phrases import duration
from paco_stream.wire.board import Board, Data, timestamp

_TITLES = {
    "warming_up": "Warming up",
    "keep_observing": "Keep observing",
    "goal_reached": "Goal reached",
    "diminishing_returns": "Diminishing returns",
    "out_of_reach": "Out of reach",
    "data_problem": "Data problem",
}


@dataclass(frozen=True)
class Headline:
    state: str
    """A verdict's, or absent, lost, waiting or finished."""
    title: str
    reason: str
    to_go: str = ""
    band: str = ""


def headline_of(board: Board) -> Headline:
    status, verdict = board.status, board.last("verdict")
    if board.silence_s is None:
        return Headline(
            "absent", "No daemon", f"Waiting for the daemon at {board.address}. Start it with paco-stream watch DIR."
        )
    if not board.is_connected:
        silent = duration(board.silence_s)
        return Headline(
            "lost", "Daemon lost", f"No word from the daemon at {board.address} for {silent}. Nothing here is live."
        )
    if status["state"] == "starting":
        return Headline("waiting", "Starting", "Waiting for the daemon to load its kernels and take up its folder.")
    if verdict and verdict.data["sequence_id"] == board.open_id:
        return _of_verdict(verdict.data)
    if board.open_id:
        return Headline("waiting", "Waiting", "Waiting for the first map.")
    waiting = f"Waiting for the {'next' if board.sequence else 'first'} science frame in {status['folder']}."
    if board.sequence and status["state"] == "finishing":
        return Headline("finished", "Finishing", f"The final pass is running. {waiting}")
    return Headline("finished", "Finished", waiting) if board.sequence else Headline("waiting", "Waiting", waiting)


def facts_of(board: Board) -> dict[str, str]:
    """Empty unless they are live."""
    if not (board.is_connected and board.sequence):
        return {}
    found, verdict = {"target": board.sequence["target"]}, board.last("verdict")
    if verdict:
        data, began = verdict.data, board.began
        transit = data["minutes_to_transit"]
        found["elapsed"] = duration(timestamp(data["observed_at"]) - began) if began else "–"
        found["frames used"] = str(data["n_frames"])
        found["rotation"] = f"{data['rotation_deg']:.1f}°"
        if board.open_id and transit is not None:
            found["transit"] = f"in {transit:.0f} min" if transit >= 0 else f"{-transit:.0f} min ago"
    return found


def ages_of(board: Board) -> dict[str, str]:
    ages = {f"last {name}": board.status.get(f"last_{name}_age_s") for name in ("frame", "map")}
    return {name: f"{duration(age)} ago" for name, age in ages.items() if age is not None and board.is_connected}


def _of_verdict(verdict: Data) -> Headline:
    state, minutes, low, high = (verdict[key] for key in ("state", "minutes_to_go", "minutes_low", "minutes_high"))
    reason = verdict["reason"].removeprefix(f"{_TITLES[state]}: ")
    if not minutes or state == "data_problem":
        return Headline(state, _TITLES[state], reason)
    latest = "min or more" if high is None else f"to {max(high, 1):.0f} min"
    band = "" if low in (None, high) else f"{low:.0f} {latest}"
    return Headline(state, _TITLES[state], reason, f"{max(minutes, 1):.0f} min", band)
