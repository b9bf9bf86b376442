"""Turns the science's pixels and fluxes into the observer's records."""

from typing import Any

import numpy as np
from scipy.special import ndtr

from paco_stream.observing.accumulator import Accumulator
from paco_stream.records import Curve, Detection, SequenceInfo
from paco_stream.values import ContrastCurve, Peak, Source, magnitudes


def psf_notes(accumulator: Accumulator) -> list[str]:
    if accumulator.model_psf:
        return ["no PSF yet: maps use a model, and contrast is withheld"]
    return [accumulator.psf_doubt] if accumulator.psf_doubt else []


def flux_factor(accumulator: Accumulator) -> float:
    """NaN while the PSF is a model, whose flux means nothing."""
    return np.nan if accumulator.model_psf else 1.0


def describe_curve(curve: ContrastCurve, accumulator: Accumulator, map_reason: str | None) -> Curve:
    factor = flux_factor(accumulator)
    return Curve(
        separation_px=curve.separation_px.tolist(),
        separation_mas=(curve.separation_px * accumulator.spool.info.mas_per_px).tolist(),
        achievable=(curve.achievable * factor).tolist(),
        best=(curve.best * factor).tolist(),
        worst=(curve.worst * factor).tolist(),
        oracle=(curve.oracle * factor).tolist(),
        threshold=curve.threshold,
        probability=curve.probability,
        corrected=curve.corrected,
        reason="; ".join(filter(None, [*psf_notes(accumulator), map_reason])) or None,
    )


def describe_position(found: Peak | Source, info: SequenceInfo, factor: float) -> dict[str, Any]:
    """The fields of a `Position`."""
    dx, dy = found.x - info.center[0], found.y - info.center[1]
    return {
        "x": found.x,
        "y": found.y,
        "separation_px": np.hypot(dx, dy),
        "separation_mas": np.hypot(dx, dy) * info.mas_per_px,
        "position_angle_deg": np.degrees(np.arctan2(-dx, dy)) % 360,
        "snr": found.snr,
        "search": found.search,
        "contrast": found.flux * factor,
        "delta_mag": float(magnitudes(found.flux * factor)),
    }


def describe_source(source: Source, number: int, accumulator: Accumulator) -> Detection:
    info, factor = accumulator.spool.info, flux_factor(accumulator)
    return Detection(
        **describe_position(source, info, factor),
        id=number,
        false_alarm_probability=ndtr(-source.snr),
        x_err=source.x_err,
        y_err=source.y_err,
        separation_err_mas=source.separation_err_px * info.mas_per_px,
        position_angle_err_deg=source.position_angle_err_deg,
        x_y_correlation=source.x_y_correlation,
        separation_angle_correlation=source.separation_angle_correlation,
        contrast_err=source.flux_err * factor,
        delta_mag_err=source.delta_mag_err * factor,
        contrast_x_correlation=source.flux_x_correlation,
        contrast_y_correlation=source.flux_y_correlation,
    )
