import os

import numpy as np
import pytest
from astropy.io import fits
from scipy import ndimage

from paco_stream.calibration.gauge import Gauge
from paco_stream.calibration.quality import Vetter
from paco_stream.config import Config, Watch
from paco_stream.errors import IncompleteFileError, InputError
from paco_stream.ingest.fits_file import read_angles
from paco_stream.ingest.folder import FolderWatcher, Stamp
from paco_stream.ingest.reader import Reader
from tests import files
from tests.scenes import source_free

CAMERA = Reader(Config())
PIXELS = np.arange(400.0).reshape(20, 20) * 50


def test_scaled_integers_and_extensions_read_as_the_plain_file(tmp_path):
    scaled, header = files.hdu(PIXELS.copy()), files.hdu(None).header
    scaled.scale("int16", bscale=2, bzero=1000)
    forms = {
        "scaled.fits": scaled,
        "unsigned.FIT": files.hdu(PIXELS.astype(np.uint16)),
        "zipped.fits.gz": files.hdu(PIXELS),
        "extension.fits": fits.HDUList([fits.PrimaryHDU(header=header), fits.ImageHDU(PIXELS)]),
        "packed.fits.fz": fits.HDUList([fits.PrimaryHDU(header=header), fits.CompImageHDU(PIXELS.astype(np.int32))]),
    }
    for name, content in forms.items():
        content.writeto(tmp_path / name)
        assert CAMERA.describe(tmp_path / name).shape == (20, 20)
        np.testing.assert_array_equal(list(CAMERA.planes(CAMERA.describe(tmp_path / name))), [PIXELS])


def test_coordinates_in_either_form_and_angles_in_a_table(tmp_path):
    table = fits.BinTableHDU.from_columns([fits.Column("PARANG", "E", array=[1, 2])], name="PARANG")
    fits.HDUList([files.hdu(np.array([PIXELS] * 2), RA="05:47:17.1", DEC="-00 30 00"), table]).writeto(
        tmp_path / "a.fits"
    )
    info = CAMERA.describe(tmp_path / "a.fits")
    assert (info.ra_deg, info.dec_deg, *info.angles_deg) == pytest.approx((86.82125, -0.5, 1, 2))
    assert (info.mid_time(1) - info.start).total_seconds() == 15


@pytest.mark.parametrize("length", [0, 3, 1000, 2880, 5000])
def test_a_file_cut_anywhere_may_still_be_growing(tmp_path, length):
    files.hdu(PIXELS).writeto(tmp_path / "a.fits")
    os.truncate(tmp_path / "a.fits", length)
    with pytest.raises(IncompleteFileError, match=r"a\.fits"):
        CAMERA.describe(tmp_path / "a.fits")


@pytest.mark.parametrize(
    "cards",
    [
        {"PARANG": "north"},
        {"PARANG": -999.0},
        {"EXPTIME": 0},
        {"DATE_OBS": "2027-01-02"},
        {"OBJECT": " "},
        {"IMAGETYP": "arc"},
    ],
)
def test_a_bad_keyword_is_named(tmp_path, cards):
    files.hdu(PIXELS, **cards).writeto(tmp_path / "a.fits")
    with pytest.raises(InputError, match=rf"a\.fits.*{next(iter(cards)).replace('_', '-')}"):
        CAMERA.describe(tmp_path / "a.fits")


def test_angles_from_text(tmp_path):
    (tmp_path / "a.txt").write_bytes(b"\xef\xbb\xbf# degrees\r\n1.5\r\n\r\n -2 \r\n")
    assert read_angles(tmp_path / "a.txt").tolist() == [1.5, -2]
    (tmp_path / "a.txt").write_text('Night 2,\n"angle (deg)",\n"1.5",\n−2,\n,\n', "utf-8")
    assert read_angles(tmp_path / "a.txt").tolist() == [1.5, -2]
    for text, fault in {"1,5\n2,5\n": "line 1: '1,5'", "1.5\nmean\n2\n": "line 2: 'mean'"}.items():
        (tmp_path / "a.txt").write_text(text)
        with pytest.raises(InputError, match=fault):
            read_angles(tmp_path / "a.txt")


def test_the_listing_alone_finds_files_once_they_settle(tmp_path):
    now, path = [0.0], str(tmp_path / "a.fits")
    watcher = FolderWatcher([tmp_path], tmp_path / "data", Watch(), clock=lambda: now[0])

    def ready_after(seconds):
        now[0] += seconds
        return list(watcher.ready())

    for name in ("a.fits", ".b.fits", "notes.txt"):
        (tmp_path / name).write_bytes(b"half")
    assert ready_after(0) == []
    (tmp_path / "a.fits").write_bytes(b"all of it")
    assert ready_after(1.5) == []
    assert ready_after(1.5) == [path]
    assert watcher.defer(path) and ready_after(5) == []
    assert ready_after(15) == [path] and not watcher.defer(path)
    watcher.mark_done(path, Stamp.of(path))
    assert ready_after(100) == []


def test_changing_seeing_is_never_rejected_and_a_bad_first_frame_does_not_set_the_standard():
    cube = source_free("seeing", 200, 0, seed=1, shape=(64, 64))
    vetter, gauge = Vetter(), Gauge((64, 64), cube.center, 4.5)
    faults = [vetter.judge(gauge.look(frame)).fault for frame in [cube.frames[0] / 50, *cube.frames]]
    assert faults[2:] == [None] * 199


def test_a_new_speckle_pattern_is_accepted_and_a_smooth_halo_is_not():
    before, after = (source_free("wind", 12, 0, seed, shape=(96, 96)) for seed in (1, 2))
    vetter, gauge = Vetter(), Gauge((96, 96), before.center, before.fwhm)
    assert [vetter.judge(gauge.look(frame)).fault for frame in [*before.frames, *after.frames]] == [None] * 24
    smooth = np.random.default_rng(0).poisson(ndimage.gaussian_filter(after.frames[0], 8))
    assert "speckles have gone" in vetter.judge(gauge.look(smooth)).fault
