"""Values in the words that the commands, the verdicts and the views show."""

from typing import Any


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(seconds, 0):.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes:02d} min" if hours else f"{minutes} min"


def separation(px: float, mas: float | None) -> str:
    return f"{mas:.0f} mas" if mas else f"{round(px, 1):g} px"


def describe_detection(found: dict[str, Any]) -> dict[str, str]:
    """Cells of a table, each with its unit."""
    delta = found["delta_mag"]
    error = f" ± {found['delta_mag_err']:.2f}" if found.get("delta_mag_err") else ""
    channel = "" if found["channel"] == "main" else f" {found['channel']}"
    return {
        "id": str(found.get("detection_id") or found["id"]),
        "status": "provisional" if found.get("provisional") else found.get("mark") or "final",
        "separation": separation(found["separation_px"], found["separation_mas"]),
        "PA": f"{found['position_angle_deg']:.1f}°",
        "Δmag": "–"
        if delta is None
        else f"≈ {delta:.1f}{channel}"
        if found.get("provisional")
        else f"{delta:.2f}{error}{channel}",
        "S/N": f"{found['snr']:.1f}",
    }
