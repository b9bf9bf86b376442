"""Commands that talk to a running daemon."""

import json
from datetime import datetime
from typing import Annotated, Any

from typer import Exit, Option

from paco_stream.cli import options
from paco_stream.errors import InputError, printable
from paco_stream.phrases import counted


def status(
    config: options.ConfigFile = None,
    control: options.Control = None,
    as_json: Annotated[bool, Option("--json", help="Print the latest status and verdict as JSON.")] = False,
    wait_until_done: Annotated[bool, Option("--wait-until-done", help="Wait for a verdict to stop.")] = False,
    target: Annotated[str | None, Option(help="Wait for this target's verdict, not the open sequence's.")] = None,
    timeout: Annotated[float | None, Option(min=0, help="Wait for at most this many seconds.")] = None,
) -> None:
    """Show what the daemon is doing.

    With --wait-until-done, the exit code is 0 for goal_reached, 3 for diminishing_returns, 4 for out_of_reach,
    5 if the sequence ends first, 6 after --timeout, and 1 if there is no daemon.
    """
    from paco_stream.wire.client import status_and_verdict

    network = options.configure(config, control=control).network
    if wait_until_done:
        from paco_stream.workflows import waiting

        outcome = waiting.wait_until_done(network, target, timeout, lambda line: print(printable(line), flush=True))
        raise Exit(waiting.EXIT_CODES[outcome])
    now, verdict = status_and_verdict(network.control, network.own_key)
    verdict = verdict if verdict and verdict["sequence_id"] == now["sequence_id"] else None
    if as_json:
        print(json.dumps(now | {"verdict": verdict}, indent=2))
    else:
        print("\n".join(printable(f"{label:<14}{value}") for label, value in _status_lines(now, verdict)))


def _status_lines(now: dict[str, Any], verdict: dict[str, Any] | None) -> list[tuple[str, str]]:
    lines = [("state", now["state"]), ("folder", f"{now['folder']} ({counted(now['backlog'], 'file')} waiting)")]
    if now["sequence_id"]:
        lines.append(("target", f"{now['target']}, {counted(now['n_frames'], 'frame')} ({now['sequence_id']})"))
    if verdict:
        lines.append(("verdict", verdict["reason"]))
        lines.append(("rotation", f"{verdict['rotation_deg']:.1f}°, or {verdict['rotation_fwhm']:.1f} FWHM"))
    lines += [(f"last {name}", f"{age:.0f} s ago") for name in ("frame", "map") if (age := now[f"last_{name}_age_s"])]
    if last := now["last_finished"]:
        lines.append(
            (
                "last finished",
                f"{last['target']}, {counted(last['n_frames'], 'frame')}, detections: {last['n_detections']}",
            )
        )
    return lines + [("problem", problem) for problem in now["problems"]]


def goal(
    config: options.ConfigFile = None,
    control: options.Control = None,
    separation_mas: Annotated[list[float] | None, Option(help="Where the limit is judged. Repeat for several.")] = None,
    contrast: Annotated[list[float] | None, Option(help="The limit to reach at each separation.")] = None,
    delta_mag: Annotated[list[float] | None, Option(help="The same in magnitudes.")] = None,
    position_angle_deg: Annotated[float | None, Option(help="Judge this position, not the whole ring.")] = None,
    channel: Annotated[str | None, Option(help="Judge this channel.")] = None,
    min_rotation_deg: Annotated[float | None, Option(help="The least field rotation.")] = None,
    candidate_snr: Annotated[float | None, Option(help="The S/N that the best candidate must reach.")] = None,
    end_time: Annotated[
        datetime | None,
        Option(parser=datetime.fromisoformat, metavar="TIME", help="The latest end, as 2027-01-31T05:30 (UTC)."),
    ] = None,
    default: Annotated[bool, Option("--default", help="Go on while that pays, with no set goal.")] = False,
) -> None:
    """Replace the goal of the open sequence, or else of the next one. With no options, show it."""
    from paco_stream.wire.client import PIPELINE_S, request

    if contrast and delta_mag:
        raise InputError("give --contrast or --delta-mag, not both")
    key, depths, separations = "contrast" if contrast else "delta_mag", contrast or delta_mag, separation_mas or []
    if depths and len(depths) != len(separations):
        raise InputError("give one --separation-mas for each --contrast or --delta-mag")
    where = {"position_angle_deg": position_angle_deg, "channel": channel}
    limits = [{"separation_mas": at, key: depths[n] if depths else None} | where for n, at in enumerate(separations)]
    fields = (limits[0] if limits else where) | {
        "limits": limits[1:] or ([] if default else None),
        "min_rotation_deg": min_rotation_deg,
        "candidate_snr": candidate_snr,
        "end_time": end_time and end_time.isoformat(),
    }
    command = {"command": "goal"} | {name: value for name, value in fields.items() if value is not None}
    network = options.configure(config, control=control).network
    answer, _ = request(network.control, command, PIPELINE_S, network.own_key)
    print(f"goal: {json.dumps(answer['goal']) if answer['goal'] else 'the default, to go on while that pays'}")


def finish(
    config: options.ConfigFile = None,
    control: options.Control = None,
    wait: Annotated[bool, Option(help="Return only once the database has the results.")] = True,
) -> None:
    """Take in every complete file in the folder, and end the sequence."""
    from paco_stream.wire.client import request

    network = options.configure(config, control=control).network
    answer, _ = request(network.control, {"command": "finish", "wait": wait}, None, network.own_key)
    print(
        f"{'finished' if wait else 'finishing'} {answer['sequence_id']}"
        if answer["sequence_id"]
        else "no sequence was open"
    )
