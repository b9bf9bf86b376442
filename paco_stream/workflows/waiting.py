"""Waits for a verdict to stop, on behalf of an observing script."""

import math
import time
from collections.abc import Callable

from paco_stream.config import Network, target_key
from paco_stream.errors import DaemonError
from paco_stream.records import STOP_STATES
from paco_stream.wire.client import status_and_verdict

EXIT_CODES = {"goal_reached": 0, "diminishing_returns": 3, "out_of_reach": 4, "ended": 5, "timeout": 6}
_POLL_S = 0.25
_PATIENCE_S = 5


def wait_until_done(network: Network, target: str | None, timeout_s: float | None, show: Callable[[str], None]) -> str:
    """Returns a key of EXIT_CODES. Only the verdicts of an open sequence count. Raises DaemonError without a daemon."""
    deadline = time.monotonic() + (math.inf if timeout_s is None else timeout_s)
    followed = shown = answered = None
    while True:
        try:
            status, verdict = status_and_verdict(network.control, network.own_key)
        except DaemonError:
            if answered is None or time.monotonic() - answered > _PATIENCE_S:
                raise
            continue
        answered = time.monotonic()
        if followed is None and (target is None or target_key(target) == target_key(status["target"] or "")):
            followed = status["sequence_id"]
        if followed and verdict and verdict["sequence_id"] == followed:
            if verdict["reason"] != shown:
                show(shown := verdict["reason"])
            if verdict["state"] in STOP_STATES:
                return str(verdict["state"])
        if followed and status["sequence_id"] != followed and status["state"] != "starting":
            show("The sequence ended before a verdict to stop.")
            return "ended"
        if time.monotonic() >= deadline:
            show("No verdict to stop came in time.")
            return "timeout"
        time.sleep(_POLL_S)
