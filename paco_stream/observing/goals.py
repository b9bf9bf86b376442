"""Where on the map a goal is judged, and whether it can be."""

from dataclasses import dataclass

import numpy as np

from paco_stream.config import Config, Goal, Limit
from paco_stream.errors import InputError
from paco_stream.paco.field import outermost_ring
from paco_stream.phrases import separation
from paco_stream.records import SequenceInfo

_DEFAULT_SEPARATION_FWHM = 5


@dataclass(frozen=True)
class Aim:
    separation_px: float
    position_angle_deg: float | None
    wanted: float | None
    place: str
    channel: str


def check_without_frames(goal: Goal, config: Config) -> None:
    """What can be refused before the field is known."""
    inner = _masked_within_mas(config)
    for limit in goal.all_limits:
        if (limit.separation_mas or 0) < inner:
            raise InputError(
                f"{limit.separation_mas:g} mas is inside the coronagraph: the usable range starts at {inner:g} mas"
            )


def check_configured_goals(config: Config) -> None:
    for goal in (config.goal, *config.target_goals.values()):
        check_without_frames(goal, config)


def aims_of(goal: Goal, info: SequenceInfo, config: Config, fwhm: float, patch_radius: int) -> list[Aim]:
    """At least one: a goal with no separation is judged near the star. Raises InputError with the usable range."""
    inner = max(np.ceil(fwhm), np.ceil(_masked_within_mas(config) / (info.pixel_scale_mas or np.inf)))
    outer = float(outermost_ring(info.shape, info.center, patch_radius))

    def in_channel(name: str) -> str:
        return f" in {name}" if len(info.channels) > 1 else ""

    def aim(limit: Limit) -> Aim:
        if info.pixel_scale_mas is None:
            raise InputError("a goal in mas needs instrument.pixel_scale_mas")
        if limit.channel not in (None, *info.channels):
            raise InputError(f"there is no channel {limit.channel!r}: this sequence has {', '.join(info.channels)}")
        separation_px = (limit.separation_mas or 0) / info.pixel_scale_mas
        reach = outer
        if limit.position_angle_deg is not None:
            reach = min(outer, _room(info, limit.position_angle_deg, patch_radius))
        if not inner <= separation_px <= reach:
            fault = "inside the coronagraph" if separation_px < inner else "outside the field"
            usable = f"{np.ceil(inner * info.pixel_scale_mas):.0f} to {np.floor(reach * info.pixel_scale_mas):.0f} mas"
            raise InputError(f"{limit.separation_mas:g} mas is {fault}: the usable range is {usable}")
        angle = "" if limit.position_angle_deg is None else f", PA {limit.position_angle_deg:g}°"
        channel = limit.channel or info.channels[0]
        place = f"{limit.separation_mas:g} mas{angle}{in_channel(channel)}"
        return Aim(separation_px, limit.position_angle_deg, limit.wanted, place, channel)

    default = float(np.clip(round(_DEFAULT_SEPARATION_FWHM * fwhm), min(inner + 1, outer), outer))
    place = separation(default, info.pixel_scale_mas and default * info.pixel_scale_mas)
    return [aim(limit) for limit in goal.all_limits] or [
        Aim(default, None, None, place + in_channel(info.channels[0]), info.channels[0])
    ]


def _room(info: SequenceInfo, position_angle_deg: float, patch_radius: int) -> float:
    """How far the map reaches from the star in one direction, in pixels."""
    angle = np.radians(position_angle_deg)
    direction, center = np.array([-np.sin(angle), np.cos(angle)]), np.array(info.center)
    to_edge = np.where(direction < 0, center, np.array(info.shape[::-1]) - 1 - center) - patch_radius - 1
    return float(np.min(to_edge / np.abs(direction).clip(1e-12)))


def _masked_within_mas(config: Config) -> float:
    mask = config.coronagraph
    return max(mask.inner_working_angle_mas, min(mask.separation_mas, default=0))
