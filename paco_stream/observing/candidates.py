"""Follows the live search's peaks from one refresh to the next."""

from collections import deque
from dataclasses import dataclass, field

import numpy as np

from paco_stream.observing.describe import describe_position
from paco_stream.paco.maxima import value_at
from paco_stream.records import Candidate, SequenceInfo
from paco_stream.values import Floats, Peak

_HISTORY = 500


@dataclass
class _Track:
    id: int
    peak: Peak
    channel: str = ""
    history: deque[tuple[int, float | None]] = field(default_factory=lambda: deque(maxlen=_HISTORY))


class CandidateTracker:
    """A peak that fades below the threshold is not reported, but keeps its id and its history in case it returns."""

    def __init__(self, info: SequenceInfo) -> None:
        self.info = info
        self._tracks: list[_Track] = []

    def update(
        self, peaks: list[tuple[str, Peak]], snr_map: Floats, n_frames: int, fwhm: float, flux_factor: float
    ) -> list[Candidate]:
        unseen, seen = list(self._tracks), []
        for channel, peak in peaks:
            distances = [np.hypot(peak.x - track.peak.x, peak.y - track.peak.y) for track in unseen]
            if min(distances, default=np.inf) < fwhm:
                track = unseen.pop(int(np.argmin(distances)))
            else:
                self._tracks.append(track := _Track(len(self._tracks) + 1, peak))
            track.peak, track.channel = peak, channel
            seen.append(track)
        for track in self._tracks:
            snr = track.peak.snr if track in seen else value_at(snr_map, track.peak.x, track.peak.y)
            if track.history and track.history[-1][0] == n_frames:
                track.history.pop()
            track.history.append((n_frames, snr))
        return [
            Candidate(
                **describe_position(track.peak, track.channel, self.info, flux_factor),
                id=track.id,
                snr_history=list(track.history),
            )
            for track in seen
        ]
