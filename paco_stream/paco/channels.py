"""Several images of one field, taken at the same times: each has its own PACO, and their sum is searched too."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from paco_stream.paco.engine import Paco
from paco_stream.paco.extraction import LEAST_FLUX_SIGMAS, extract_at, put_back
from paco_stream.paco.hits import Hit
from paco_stream.paco.maxima import value_at
from paco_stream.paco.photometry import fit_source
from paco_stream.paco.search import joint_search
from paco_stream.values import Floats, Peak, Point, Source

_UNRESOLVED_FWHM = 1.5


@dataclass(frozen=True)
class JointSource:
    source: Source
    """Its position from all channels, its highest S/N in them or their sum, and its flux in `channel`."""
    channel: str
    by_channel: dict[str, Source]


class Channels:
    """A search of the frames that the channels hold now. They must share their shape, centre and angles."""

    def __init__(self, pacos: dict[str, Paco], *, full: bool) -> None:
        self._pacos, self._full = pacos, full
        self._first = next(iter(pacos.values()))

    @property
    def snr(self) -> Floats:
        """Of the sum."""
        return self._joint[0]

    @cached_property
    def peaks(self) -> list[tuple[str, Peak]]:
        """One for each source, with the channel that shows it best, most significant first."""
        found = [(name, peak) for name, paco in self._pacos.items() for peak in paco.peaks()]
        merged: list[tuple[str, Peak]] = []
        for name, peak in sorted([*found, *map(self._as_peak, self._joint[1])], key=lambda each: -each[1].snr):
            if not any(other != name and self._coincide(peak, kept) for other, kept in merged):
                merged.append((name, replace(peak, snr=self._best_snr(peak))))
        return sorted(merged, key=lambda each: -each[1].snr)

    def extract(self) -> tuple[list[JointSource], dict[str, Paco]]:
        """The final detections, most significant first, and each channel with them taken out.

        That is done to the channels' own frames. Their full maps, and `snr`, stay those of the frames as they were.
        """
        _ = self._joint
        found = {name: paco.extraction(in_place=True) for name, paco in self._pacos.items()}
        groups: list[dict[str, Source]] = []
        for name, extraction in found.items():
            for source in extraction.sources:
                same = (group for group in groups if name not in group and self._coincide(source, *group.values()))
                if (group := min(same, key=partial(_distance_to, source), default=None)) is None:
                    groups.append(group := {})
                group[name] = source
        detected_in = [list(group) for group in groups]
        merged = {name: self._take_unresolved(groups, name) for name in found}
        places = [_mean_position(list(group.values())) for group in groups]
        for place in self._only_in_the_sum(places):
            groups.append({})
            detected_in.append([])
            places.append(place)

        cleaned = {}
        for name, extraction in found.items():
            for source in merged[name].values():
                extraction = put_back(extraction, source)
            # A peak that was too weak to count here has been fitted and removed all the same.
            weak = [source for source in extraction.measured if source not in extraction.sources]
            for group, place in zip(groups, places, strict=True):
                near = [each for each in weak if np.hypot(each.x - place[0], each.y - place[1]) < self._first.fwhm]
                if name not in group and near:
                    group[name] = near[0]
            missing = [index for index, group in enumerate(groups) if name not in group]
            whole = extract_at(extraction, [places[index] for index in missing])
            for index, source in zip(missing, whole.measured[len(extraction.measured) :], strict=True):
                groups[index][name] = replace(source, snr=merged[name].get(index, source).snr)
            paco = self._pacos[name]
            cleaned[name] = paco.derived(whole.cleaned, whole.removed) if groups else paco
        sources = [self._join(*each) for each in zip(groups, detected_in, places, strict=True) if _is_real(*each[:2])]
        return sorted(sources, key=lambda each: -each.source.snr), cleaned

    def _take_unresolved(self, groups: list[dict[str, Source]], name: str) -> dict[int, Source]:
        """Removes a channel's sources that stand for a pair which another tells apart. By their group's place."""
        unseen, reach = [group for group in groups if name not in group], _UNRESOLVED_FWHM * self._first.fwhm
        return {
            index: group.pop(name)
            for index, group in enumerate(groups)
            if name in group and len(group) > 1 and any(_distance_to(group[name], other) < reach for other in unseen)
        }

    @cached_property
    def _joint(self) -> tuple[Floats, list[Hit]]:
        surveys = [paco.survey(self._full) for paco in self._pacos.values()]
        if len(surveys) == 1:
            return surveys[0].snr, []
        return joint_search([paco.scene for paco in self._pacos.values()], surveys, self._first.threshold)

    def _only_in_the_sum(self, known: list[Point]) -> list[Point]:
        if len(self._pacos) == 1:
            return []
        left = [paco.extraction() for paco in self._pacos.values()]
        _, hits = joint_search(
            [each.cleaned for each in left], [each.latest for each in left], self._first.threshold, known
        )
        places = []
        for hit in hits:
            fits = [fit for each in left if (fit := fit_source(each.cleaned, hit.x, hit.y, 0))]
            if fits:
                weights = [fit.amplitude**2 / fit.covariance[0, 0] for fit in fits]
                x, y = np.average([(fit.x, fit.y) for fit in fits], axis=0, weights=weights)
                places.append((float(x), float(y)))
        return places

    def _join(self, group: dict[str, Source], detected_in: list[str], place: Point) -> JointSource:
        # Always the first channel where it can be, so that a source keeps its channel from night to night.
        channel = detected_in[0] if detected_in else max(group, key=lambda name: np.nan_to_num(group[name].snr))
        separation, angle = self._first.scene.field.polar(*place)
        snr = max(self._best_snr(each) for each in group.values() if np.isfinite(each.snr))
        source = replace(
            group[channel],
            x=place[0],
            y=place[1],
            snr=snr if detected_in else max(snr, self._first.threshold),
            separation_px=separation,
            position_angle_deg=float(np.degrees(angle)),
        )
        return JointSource(source, channel, {name: group[name] for name in self._pacos})

    def _as_peak(self, hit: Hit) -> tuple[str, Peak]:
        name = max(self._pacos, key=lambda name: self._pacos[name].survey(self._full).snr[hit.pixel])
        scene, found = self._pacos[name].scene, self._pacos[name].survey(self._full)
        ring = scene.rings.index[hit.pixel]
        amplitude = float(found.sums.b[hit.pixel] / found.sums.a[hit.pixel] / scene.diversity[ring])
        return name, Peak(hit.x, hit.y, hit.snr, "paco", float(scene.contrast(amplitude, float(ring))))

    def _best_snr(self, found: Peak | Source) -> float:
        if len(self._pacos) == 1:
            return found.snr
        return float(np.fmax(found.snr, value_at(self.snr, found.x, found.y)))

    def _coincide(self, one: Peak | Source, *others: Peak | Source) -> bool:
        return any(np.hypot(one.x - other.x, one.y - other.y) < self._first.fwhm for other in others)


def _distance_to(source: Source, group: dict[str, Source]) -> float:
    return min(float(np.hypot(source.x - other.x, source.y - other.y)) for other in group.values())


def _mean_position(sources: list[Source]) -> Point:
    if len(sources) == 1:
        return sources[0].x, sources[0].y
    weights = np.array([1 / (source.x_err**2 + source.y_err**2) for source in sources])
    places = [(source.x, source.y) for source in sources]
    x, y = np.average(places, axis=0, weights=weights if np.isfinite(weights).all() else None)
    return float(x), float(y)


def _is_real(group: dict[str, Source], detected_in: list[str]) -> bool:
    """The test of a flux against its ring that each channel makes, for a source that only their sum shows."""
    sigmas = [source.flux / source.flux_err for source in group.values()]
    return bool(detected_in) or not np.sum(sigmas) < LEAST_FLUX_SIGMAS * np.sqrt(len(sigmas))
