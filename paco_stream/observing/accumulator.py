"""Feeds a sequence's frames to PACO. The live maps and the final pass both go through it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path

import numpy as np

from paco_stream.calibration.gauge import Gauge
from paco_stream.calibration.quality import Quality, Standard, Vetter
from paco_stream.calibration.transparency import Transparency
from paco_stream.ingest.coadding import most_turn_deg
from paco_stream.observing.exclusion import excluded_by
from paco_stream.observing.plan import Plan
from paco_stream.observing.reducer import Reducer
from paco_stream.observing.settings import Settings, coronagraph_of
from paco_stream.observing.spool import Spool, SpooledFrame
from paco_stream.observing.stack import Exposure, Grouping, Stack, room_for_frames
from paco_stream.paco import Paco
from paco_stream.records import FrameReport, SequenceInfo
from paco_stream.sky import Pointing, wrapped_deg
from paco_stream.values import Doubles

# Frames this much brighter than those beside the PSF, or than the first ones, show a worse halo and not a clearer sky.
_MOST_CLEARING_AFTER_PSF, _MOST_CLEARING = 1.6, 2.2


@dataclass(frozen=True)
class Hindsight:
    """What an earlier pass over the frames has shown."""

    standard: Standard | None = None
    throughputs: dict[str, float] | None = None
    """Under cloud, by array."""


def pointing_of(info: SequenceInfo) -> Pointing | None:
    if info.ra_deg is None or info.dec_deg is None or info.latitude_deg is None or info.longitude_deg is None:
        return None
    return Pointing(info.ra_deg, info.dec_deg, info.latitude_deg, info.longitude_deg)


class Accumulator:
    def __init__(self, spool: Spool, settings: Settings, hindsight: Hindsight) -> None:
        config, frames = settings.config, spool.frames()
        self.spool, self._settings, self.hindsight = spool, settings, hindsight
        self.excluded = tuple(dict.fromkeys(config.sequence.exclude + spool.excluded))
        self._plan = self._plan_for(frames)
        self.reducer = Reducer(spool, settings, self._plan)
        self.info = info = self.reducer.grid.describe(spool.info)
        coronagraph, detection = coronagraph_of(config, info.pixel_scale_mas), config.detection
        self.pacos = {
            name: Paco(psf, info.center, detection.patch_radius, threshold=detection.threshold, coronagraph=coronagraph)
            for name, psf in zip(info.channels, self.reducer.psfs, strict=True)
        }
        self.paco = self.pacos[info.channels[0]]
        """The first channel's, which frames are judged by."""
        self.flux_scatter = dict.fromkeys(info.channels, 0.0)
        self._stack = Stack(list(self.pacos.values()), self._grouping(frames))
        self._gauge = Gauge(info.shape, info.center, self.paco.fwhm)
        self._vetter, self._transparency = Vetter(hindsight.standard), Transparency(self._gauge.zones)
        self.reports: list[FrameReport] = []
        self.exposures: list[FrameReport] = []
        """The reports less those of copies and single planes, which say little about the telescope."""
        self._accepted: list[tuple[SpooledFrame, int, float]] = []
        """Each with its place in `reports`, and the throughput that it was divided by."""
        self.latest: tuple[FrameReport, np.ndarray] | None = None
        """The last frame that was looked at, in the first channel."""
        self._first_seen: dict[str, SpooledFrame] = {}
        self._seen: set[tuple[Path, int]] = set()
        self._previous: SpooledFrame | None = None

    @property
    def model_psf(self) -> bool:
        return not self.reducer.stars

    @property
    def problems(self) -> list[str]:
        grouping = self._stack.grouping
        crowded = f"frames are co-added in groups of {grouping.size} to stay within sequence.memory_gb"
        return self.reducer.problems + [crowded] * grouping.is_forced

    @property
    def n_frames(self) -> int:
        """The integrations in the statistics."""
        return self._stack.integrations

    @property
    def frames_per_exposure(self) -> float:
        """The share of a spooled frame in one of PACO's."""
        return self.paco.n_frames / max(len(self._accepted), 1) if self._stack.grouping.size > 1 else 1.0

    def catch_up(self, on_frame: Callable[[], None] = lambda: None) -> Hindsight | None:
        """Takes in the spool's new frames. If it returns a hindsight, all must start again with that."""
        frames = self.spool.frames()
        if self._seen and (
            self._plan_for(frames).key != self._plan.key or self._grouping(frames) != self._stack.grouping
        ):
            return Hindsight()
        new = [frame for frame in frames if (frame.path, frame.plane) not in self._seen]
        for frame, following in zip_longest(new, new[1:]):
            self._add(frame, following)
            on_frame()
            if standard := self._vetter.better_standard:
                return Hindsight(standard)
        throughputs = self._throughputs()
        if self.hindsight.throughputs is None and np.any(throughputs != 1):
            arrays = (frame.array for frame, *_ in self._accepted)
            return replace(self.hindsight, throughputs=dict(zip(arrays, throughputs.tolist(), strict=True)))
        self._calibrate_flux(throughputs)
        return None

    def close(self) -> None:
        """Adds the last group, even if it is not full."""
        self._stack.close_group()

    def release(self) -> None:
        """Frees the statistics' memory for the accumulator that takes this one's place."""
        for paco in self.pacos.values():
            paco.clear()

    def _plan_for(self, frames: list[SpooledFrame]) -> Plan:
        usable = {frame.array: frame for frame in frames if not self._fault_on_paper(frame)}
        return Plan(self.spool, self._settings, list(usable.values()) or frames[:1])

    def _grouping(self, frames: list[SpooledFrame]) -> Grouping:
        room = room_for_frames(self.info.shape, list(self.pacos.values()), self._settings.config.sequence.memory_gb)
        turn_deg = most_turn_deg(min(self.info.shape) / 2, self.paco.fwhm)
        return Grouping.of([frame.angle_deg for frame in frames], turn_deg, room)

    def _fault_on_paper(self, frame: SpooledFrame) -> str | None:
        pattern = excluded_by(frame, self.excluded)
        return f"excluded by {pattern}" if pattern else frame.details.fault

    def _add(self, frame: SpooledFrame, following: SpooledFrame | None) -> None:
        """`following` is the next frame observed, if it is known."""
        self._seen.add((frame.path, frame.plane))
        quality, star_px = Quality(np.nan, np.nan, self._fault_on_paper(frame)), None
        if (original := self._first_seen.setdefault(frame.array, frame)) is not frame:
            quality = Quality(np.nan, np.nan, f"it is a copy of {original.path.name}")
        elif quality.fault is None:
            prepared = self.reducer.prepare(frame)
            look, star_px = self._gauge.look(prepared.images[0]), prepared.star_px
            is_empty = not all(np.isfinite(image).any() for image in prepared.images)
            fault = prepared.fault or ("the frame is blank" if is_empty else None)
            quality = Quality(np.nan, np.nan, fault) if fault else self._vetter.judge(look)
            if quality.fault is None:
                self._transparency.add(look)
                self._accept(frame, prepared.images, self._smear_deg(frame, following))
            self.latest = self._report(frame, quality, star_px), prepared.images[0]
        if original is frame:
            self._previous = frame
        self.reports.append(self._report(frame, quality, star_px))
        if original is frame:
            self.exposures.append(self.reports[-1])
        self.reports += self._reports_of_dropped(frame)

    def _accept(self, frame: SpooledFrame, images: list[np.ndarray], smear_deg: float) -> None:
        """Under cloud each frame is brought to the clear level, or its speckles would no longer cancel."""
        self._accepted.append((frame, len(self.reports), 1.0))
        if (known := self.hindsight.throughputs) is not None:
            throughput = known.get(frame.array) or float(self._throughputs()[-1])
            self._accepted[-1] = frame, len(self.reports), throughput
            images = [image / image.dtype.type(throughput) for image in images]
        self._stack.add(Exposure(images, frame.time, frame.angle_deg, smear_deg, frame.count))

    def _throughputs(self) -> Doubles:
        time = self.reducer.stars[0].clearest_time if self.reducer.stars else np.nan
        if np.isnan(time) or not self._accepted:
            return self._transparency.throughputs(0, _MOST_CLEARING)
        nearest = int(np.argmin([abs(frame.time - time) for frame, *_ in self._accepted]))
        return self._transparency.throughputs(nearest, _MOST_CLEARING_AFTER_PSF)

    def _calibrate_flux(self, throughputs: Doubles) -> None:
        if not self._accepted:
            return
        times, divisors, weights = np.array(
            [(frame.time, divisor, frame.count) for frame, _, divisor in self._accepted]
        ).T
        for (name, paco), star in zip(self.pacos.items(), self.reducer.stars, strict=False):
            clear, self.flux_scatter[name] = star.under_a_clear_sky(times, throughputs)
            paco.set_brightness(float(np.average(clear * throughputs / divisors, weights=weights)))
        for (_, place, _), throughput in zip(self._accepted, throughputs.tolist(), strict=True):
            if self.reports[place].throughput != throughput:
                self.reports[place] = self.reports[place].model_copy(update={"throughput": throughput})

    def _report(self, frame: SpooledFrame, quality: Quality, star_px: tuple[float, float] | None) -> FrameReport:
        return FrameReport(
            sequence_id=self.info.sequence_id,
            file=str(frame.path),
            plane=frame.plane,
            integrations=frame.count,
            mid_time=frame.mid_time,
            angle_deg=frame.angle_deg,
            halo=quality.halo,
            similarity=quality.similarity,
            star_px=star_px,
            accepted=quality.fault is None,
            reason=quality.fault and f"{frame.path.name}: {quality.fault}",
        )

    def _reports_of_dropped(self, frame: SpooledFrame) -> list[FrameReport]:
        file = self.spool.files[frame.path]
        odd = Quality(np.nan, np.nan, "it differs from the integrations around it: an open loop, a cloud or a glitch")
        planes = file.dropped if frame.array == file.arrays[-1] else ()
        return [self._report(replace(frame, plane=plane, count=1), odd, None) for plane in planes]

    def _smear_deg(self, frame: SpooledFrame, following: SpooledFrame | None) -> float:
        """The rotation during the exposure, at the rate measured to the neighbour nearest in time."""
        exposure, rates = frame.count * (self.info.exposure_s or 0), []
        for other in (self._previous, following):
            if exposure and other and other.mid_time and frame.mid_time and other.mid_time != frame.mid_time:
                gap = max(abs(other.time - frame.time), exposure)
                rates.append((gap, abs(wrapped_deg(other.angle_deg - frame.angle_deg)) * exposure / gap))
        return min(rates)[1] if rates else 0.0


def accumulate(
    spool: Spool, settings: Settings, on_frame: Callable[[], None] = lambda: None, hindsight: Hindsight | None = None
) -> Accumulator:
    """All of a sequence's frames, in order of observation."""
    while True:
        accumulator = Accumulator(spool, settings, hindsight or Hindsight())
        if (hindsight := accumulator.catch_up(on_frame)) is None:
            return accumulator
        # Its memory must be free before the next takes its own.
        del accumulator
