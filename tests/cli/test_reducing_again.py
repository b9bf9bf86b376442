"""What a second `reduce` leaves as the current results."""

from dataclasses import replace

import numpy as np
import pytest
from astropy.io import fits
from rich.progress import Progress

from paco_stream.config import Instrument
from paco_stream.ingest.instruments.generic import Supplied
from paco_stream.simulate.replay import deliver
from paco_stream.store.queries import find_sequences
from paco_stream.workflows.reduce import Skipped, reduce_path
from tests import files
from tests.scenes import source_free

CUBE = source_free("white", 20, 60, seed=0, shape=(48, 48))


def skips(path, config, **instrument):
    config = config.model_copy(update={"instrument": Instrument(**instrument)})
    return Skipped in {type(each) for each in reduce_path(path, config, Supplied(), Progress(disable=True))}


def current(config, column):
    return sorted(row[column] for row in find_sequences(config).rows if not row["failure"])


def test_beside_a_sequence_that_keeps_failing_only_what_is_still_current_is_skipped(tmp_path, config):
    raw, psf = tmp_path / "raw", tmp_path / "psf.fits"
    blank = files.frames(replace(CUBE, frames=0 * CUBE.frames), np.s_[:3], prefix="blank", OBJECT="Blank")
    list(deliver(files.frames(CUBE) + blank, raw))
    fits.writeto(psf, CUBE.psf)
    for scale, is_skipped in ((12, False), (12, True), (20, False), (12, False), (12, True)):
        assert skips(raw, config, psf=psf, pixel_scale_mas=scale) == is_skipped
        assert current(config, "pixel_scale_mas") == [scale]
    fits.writeto(psf, 100 * CUBE.psf, overwrite=True)
    assert not skips(raw, config, psf=psf, pixel_scale_mas=12)


@pytest.mark.parametrize(("is_deleted", "counts"), [(False, [12, 20]), (True, [12])])
def test_a_subfolder_supersedes_the_whole_night_only_if_the_other_frames_are_gone(tmp_path, config, is_deleted, counts):
    raw = tmp_path / "raw"
    first = list(deliver(files.frames(CUBE, np.s_[:8]), raw))
    list(deliver(files.frames(CUBE, np.s_[8:]), raw / "later"))
    skips(raw, config)
    for path in first * is_deleted:
        path.unlink()
    for _ in range(2):
        skips(raw / "later", config)
    assert current(config, "n_frames") == counts


def test_another_part_of_the_night_is_a_sequence_of_its_own_and_a_whole_copy_is_not(tmp_path, config):
    for name, part in {"early": np.s_[:8], "late": np.s_[8:], "copy": np.s_[:8]}.items():
        list(deliver(files.frames(CUBE, part), tmp_path / name))
        skips(tmp_path / name, config)
    assert current(config, "n_frames") == [8, 12]
