"""Which of the calibration files at hand a sequence is reduced with."""

from collections.abc import Iterable
from dataclasses import dataclass

from paco_stream.config import target_key
from paco_stream.observing.membership import nearly_equal
from paco_stream.observing.spool import Spool, SpooledFile

_BLOCK_S, _FLAT_SET_S = 1800, 6 * 3600
_MOST_FLATS = 40


@dataclass(frozen=True)
class Recipe:
    """Each list is in order of time."""

    psfs: list[SpooledFile]
    centers: list[SpooledFile]
    flats: list[SpooledFile]
    _backgrounds: list[SpooledFile]
    _target: str
    _shape: tuple[int, int]

    @classmethod
    def of(cls, spool: Spool, files: Iterable[SpooledFile]) -> "Recipe":
        """The choice depends on the files' headers, and not on their order."""
        ordered = sorted(files, key=lambda file: (file.time, file.arrays, str(file.path)))
        start = min((file.time for file in spool.of_kind("science")), default=0.0)
        psfs, centers, flats, skies, darks = (
            [file for file in ordered if file.kind == kind] for kind in ("psf", "center", "flat", "sky", "dark")
        )
        flats = _nearest(flats, start, _FLAT_SET_S)
        flats = [file for file in flats if file.shape == flats[0].shape][:_MOST_FLATS]
        return cls(psfs, centers, flats, skies + darks, target_key(spool.info.target), spool.info.shape)

    def backgrounds_for(self, file: SpooledFile) -> list[SpooledFile]:
        """Of the same exposure: all of the target's own skies, or else the nearest other skies, or else darks."""
        shape = file.shape or self._shape

        def rank(other: SpooledFile) -> tuple[bool, ...]:
            target = other.details.target
            is_foreign = target_key(target or "") != self._target
            return other.kind == "dark", is_foreign, target is None, other.details.nd != file.details.nd

        usable = [
            other
            for other in self._backgrounds
            if (other.kind == "dark" or file.kind != "flat")
            and nearly_equal(other.integration_s, file.integration_s)
            and all(size >= needed for size, needed in zip(other.shape or shape, shape, strict=True))
        ]
        first = min(map(rank, usable), default=None)
        best = [other for other in usable if rank(other) == first]
        return best if first and not first[1] else _nearest(best, file.time, _BLOCK_S)

    def files_for(self, science: SpooledFile) -> list[SpooledFile]:
        """All that the sequence needs, whose first science file this is."""
        users = [*self.psfs, *self.centers, *self.flats]
        backgrounds = [each for file in (science, *users) for each in self.backgrounds_for(file)]
        return list({file.path: file for file in users + backgrounds}.values())


def first_science(spool: Spool) -> SpooledFile:
    return min(spool.of_kind("science"), key=lambda file: (file.time, str(file.path)))


def _nearest(files: list[SpooledFile], time: float, span_s: float) -> list[SpooledFile]:
    middle = min((file.time for file in files), key=lambda at: abs(at - time), default=0.0)
    return [file for file in files if abs(file.time - middle) <= span_s]
