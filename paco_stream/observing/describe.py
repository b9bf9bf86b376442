"""Turns the science's pixels and fluxes into the observer's records."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import ndtr

from paco_stream.observing.accumulator import Accumulator
from paco_stream.paco.channels import JointSource
from paco_stream.paco.field import polar_about
from paco_stream.records import Curve, Detection, Flux, SequenceInfo
from paco_stream.values import ContrastCurve, Peak, Source, magnitudes

_UNSCALED = "every limit is above 1, so the PSF is not as bright as the star: set instrument.psf_scale"


def flux_factor(accumulator: Accumulator) -> float:
    """NaN while the PSF is a model, whose flux means nothing."""
    return np.nan if accumulator.model_psf else 1.0


def describe_curve(curve: ContrastCurve, accumulator: Accumulator, map_reason: str | None) -> Curve:
    factor = flux_factor(accumulator)
    unscaled = _UNSCALED if np.fmin.reduce(curve.achievable * factor, initial=np.nan) > 1 else None
    return Curve(
        separation_px=curve.separation_px.tolist(),
        separation_mas=(curve.separation_px * accumulator.info.mas_per_px).tolist(),
        achievable=(curve.achievable * factor).tolist(),
        best=(curve.best * factor).tolist(),
        worst=(curve.worst * factor).tolist(),
        oracle=(curve.oracle * factor).tolist(),
        threshold=curve.threshold,
        probability=curve.probability,
        corrected=curve.corrected,
        reason="; ".join(filter(None, [*accumulator.problems, unscaled, map_reason])) or None,
    )


def describe_position(found: Peak | Source, channel: str, info: SequenceInfo, factor: float) -> dict[str, Any]:
    """The fields of a `Position`."""
    separation, angle = polar_about(info.center, found.x, found.y)
    return {
        "x": found.x,
        "y": found.y,
        "separation_px": separation,
        "separation_mas": separation * info.mas_per_px,
        "position_angle_deg": np.degrees(angle) % 360,
        "snr": found.snr,
        "search": found.search,
        "channel": channel,
        "contrast": found.flux * factor,
        "delta_mag": float(magnitudes(found.flux * factor)),
    }


def describe_source(joint: JointSource, number: int, accumulator: Accumulator) -> Detection:
    source, info = joint.source, accumulator.info
    fluxes = {name: _describe_flux(each, name, accumulator) for name, each in joint.by_channel.items()}
    return Detection(
        **dict(fluxes[joint.channel]) | describe_position(source, joint.channel, info, flux_factor(accumulator)),
        id=number,
        false_alarm_probability=ndtr(-source.snr),
        x_err=source.x_err,
        y_err=source.y_err,
        separation_err_mas=source.separation_err_px * info.mas_per_px,
        position_angle_err_deg=source.position_angle_err_deg,
        x_y_correlation=source.x_y_correlation,
        separation_angle_correlation=source.separation_angle_correlation,
        fluxes=list(fluxes.values()),
    )


def _describe_flux(source: Source, channel: str, accumulator: Accumulator) -> Flux:
    factor = flux_factor(accumulator)
    total = replace(source, flux_err=np.hypot(source.flux_err, accumulator.flux_scatter[channel] * source.flux))
    dilution = source.flux_err / total.flux_err
    return Flux(
        channel=channel,
        snr=source.snr,
        contrast=source.flux * factor,
        contrast_err=total.flux_err * factor,
        delta_mag=source.delta_mag * factor,
        delta_mag_err=total.delta_mag_err * factor,
        contrast_x_correlation=source.flux_x_correlation * dilution,
        contrast_y_correlation=source.flux_y_correlation * dilution,
    )
