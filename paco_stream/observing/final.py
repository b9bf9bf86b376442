"""The final pass over a sequence."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from importlib.metadata import version

from paco_stream.errors import InputError
from paco_stream.observing.accumulator import accumulate
from paco_stream.observing.describe import describe_curve, describe_source
from paco_stream.observing.settings import Settings
from paco_stream.observing.spool import Spool
from paco_stream.paco.channels import Channels
from paco_stream.records import Reduction
from paco_stream.sky import modified_julian_date
from paco_stream.values import FinalMaps, Floats


@dataclass(frozen=True)
class FinalResult:
    reduction: Reduction
    maps: dict[str, FinalMaps]
    """By channel."""
    snr: Floats
    """Of all channels together."""


def final_pass(spool: Spool, settings: Settings, on_frame: Callable[[], None] = lambda: None) -> FinalResult:
    """Depends only on the frames, the calibrations and the settings. Raises InputError if no frame is usable."""
    accumulator, config = accumulate(spool, settings, on_frame), settings.config
    accumulator.close()
    info, paco, probability = accumulator.info, accumulator.paco, config.detection.probability
    if paco.n_frames == 0:
        raise InputError(f"no frame of {info.target} is usable ({accumulator.reports[-1].reason})")
    channels, curves, maps = Channels(accumulator.pacos, full=True), {}, {}
    sources, cleaned = channels.extract()
    for name, empty in cleaned.items():
        found = accumulator.pacos[name].full_map()
        curves[name] = describe_curve(empty.contrast(probability=probability), accumulator, found.reason)
        maps[name] = FinalMaps(found, empty.oracle_map(probability=probability), empty.accuracy_maps())
    accepted = [report for report in accumulator.reports if report.accepted]
    times = [report.mid_time for report in accepted if report.mid_time]
    half = timedelta(seconds=accepted[0].integrations * (info.exposure_s or 0) / 2)
    scale_error = config.instrument.pixel_scale_error_mas
    center_error_px, north_error = accumulator.reducer.center_error_px, config.instrument.true_north_error_deg
    used = config.science_settings(spool.read_with)
    used["sequence"]["exclude"] = list(accumulator.excluded)
    reduction = Reduction(
        sequence=info,
        version=version("paco-stream"),
        settings=used,
        frames=accumulator.reports,
        n_frames=accumulator.n_frames,
        rotation_deg=paco.rotation_deg,
        start_time=times[0] - half if times else None,
        end_time=times[-1] + half if times else None,
        mjd=modified_julian_date(times[0] + (times[-1] - times[0]) / 2) if times else None,
        fwhm_px=paco.fwhm,
        patch_radius=paco.patch_radius,
        model_psf=accumulator.model_psf,
        center_error_mas=None if center_error_px is None else center_error_px * spool.info.mas_per_px,
        pixel_scale_error_mas=scale_error and scale_error * accumulator.reducer.grid.binning,
        true_north_error_deg=spool.camera.true_north_error_deg if north_error is None else north_error,
        curves=curves,
        detections=[describe_source(source, number, accumulator) for number, source in enumerate(sources, 1)],
    )
    return FinalResult(reduction, maps, channels.snr)
