import gzip
import shutil
from datetime import UTC, datetime

import ncompress
import numpy as np
import pytest
from astropy.io import fits

from paco_stream.config import Config, Instrument
from paco_stream.errors import ForeignFileError, InputError
from paco_stream.ingest.fits_file import read_image
from paco_stream.ingest.reader import Reader
from tests import files
from tests.raw_nights import Optics, real, real_header
from tests.scenes import airy

pytestmark = pytest.mark.usefixtures("real_cube")

IRDIS, NACO, NIRC2 = "irdis/science_header.txt", "naco_header/cube_header.txt", "nirc2/raw_frame.fits"
NOISE = np.random.default_rng(0).normal(100, 5, (201, 64, 128)).astype(np.float32)


@pytest.fixture
def describe(tmp_path):
    def write_and_describe(header, data=NOISE[:3], settings=None, **cards):
        path = tmp_path / "file.fits"
        fits.PrimaryHDU(data, real_header(header, **cards)).writeto(path, overwrite=True, output_verify="silentfix")
        return Reader(Config(instrument=Instrument(**settings or {}))).describe(path)

    return write_and_describe


def test_the_real_irdis_header_gives_the_angles_of_an_independent_pipeline(describe):
    info = describe(IRDIS)
    independent = -fits.getdata(real("irdis/science_angles.fits"))[-3:]
    assert np.abs((info.angles_deg - independent + 180) % 360 - 180).max() < 0.03
    assert (info.instrument, info.kind, info.target, info.exposure_s) == ("irdis", "science", "TYC_7415_0284_1", 96)
    assert (info.mid_time(2) - info.start).total_seconds() == pytest.approx(2 * 291.1408 / 3 + 0.1 + 48, abs=0.001)
    assert [channel.name for channel in info.camera.channels] == ["H2", "H3"]


def test_irdis_before_july_2016_has_the_derotator_s_lag(describe):
    dates = {"DATE_OBS": "2016-04-18T09:48:22", "ESO_DET_FRAM_UTC": "2016-04-18T09:53:13"}
    level, lagging = (describe(IRDIS, ESO_INS4_DROT2_BEGIN=79.025 / 2 + 180 - lag / 2, **dates) for lag in (0, 0.3))
    assert lagging.angles_deg - level.angles_deg == pytest.approx([0.3] * 3)


def test_irdis_s_neutral_densities_follow_the_measured_curves(describe):
    table = np.loadtxt(real("irdis/nd_transmission.txt"))
    for band, wavelengths in {"DB_H23": (1593, 1667), "DB_K12": (2110, 2251), "DB_J23": (1190, 1273)}.items():
        for channel, wavelength in zip(
            describe(IRDIS, ESO_INS_COMB_IFLT=band).camera.channels, wavelengths, strict=True
        ):
            assert list(channel.nd_transmission.values()) == pytest.approx(
                table[table[:, 0] == wavelength][0, 2:], rel=0.02
            )


@pytest.mark.parametrize(
    ("header", "dpr_type", "kind"),
    [
        (IRDIS, "OBJECT,FLUX", "psf"),
        (IRDIS, "OBJECT,CENTER", "center"),
        (IRDIS, "SKY", "sky"),
        (IRDIS, "DARK,BACKGROUND", "sky"),
        (IRDIS, "DARK", "dark"),
        (IRDIS, "FLAT,LAMP", "flat"),
        (NACO, "SKY", "sky"),
        (NACO, "DARK", "dark"),
        (NACO, "FLAT,SKY", "flat"),
        (NACO, "OBJECT,PSF-CALIBRATOR", "psf"),
    ],
)
def test_eso_files_are_told_apart(describe, header, dpr_type, kind):
    assert describe(header, ESO_DPR_TYPE=dpr_type).kind == kind


@pytest.mark.parametrize(
    ("header", "cards"),
    [
        (IRDIS, {"ESO_SEQ_ARM": "IFS"}),
        (IRDIS, {"ESO_DPR_TYPE": "OBJECT,AO"}),
        (IRDIS, {"ESO_DPR_CATG": "ACQUISITION"}),
        (IRDIS, {"ESO_DPR_TECH": "POLARIMETRY,CORONOGRAPHY"}),
        (IRDIS, {"INSTRUME": "MUSE"}),
        (NACO, {"ESO_DPR_TECH": "SPECTRUM,NODDING"}),
        (NIRC2, {"GRSNAME": "lowres"}),
        (NIRC2, {"CURRINST": "OSIRIS"}),
    ],
)
def test_other_instruments_and_modes_are_passed_over(describe, header, cards):
    with pytest.raises(ForeignFileError):
        describe(header, NOISE[0], **cards)


@pytest.mark.parametrize(
    ("header", "cards"), [(IRDIS, {"ESO_INS4_DROT2_MODE": "SKY"}), (NACO, {"ESO_DPR_TECH": "IMAGE,JITTER,CUBE"})]
)
def test_field_tracking_is_refused_with_the_reason(describe, header, cards):
    with pytest.raises(InputError, match=r"field-tracking.*pupil tracking") as caught:
        describe(header, **cards)
    assert not isinstance(caught.value, ForeignFileError)


def test_the_real_nirc2_file_is_read_whole_then_refused_as_not_adi():
    pixels = np.frombuffer(real(NIRC2).read_bytes(), ">i4", 512 * 512, offset=6 * 2880).reshape(512, 512)
    np.testing.assert_array_equal(read_image(real(NIRC2)), pixels)
    with pytest.raises(InputError, match=r"raw_frame\.fits: it is not ADI data: ROTMODE = 'position angle'") as caught:
        Reader(Config()).describe(real(NIRC2))
    assert type(caught.value) is InputError


def test_nirc2_s_angle_is_moved_to_mid_exposure_across_midnight(describe):
    times = {"DATE_OBS": "2017-02-27", "EXPSTART": "23:59:30.0", "EXPSTOP": "00:00:30.0", "RA": 3.9, "ITIME": 1.4}
    times |= {"RAOFF": 0.0, "DECOFF": 0.0}
    info = describe(NIRC2, NOISE[0], ROTMODE="vertical angle", ROTPOSN=4.43, **times)
    # Near transit the field turns by cos φ / sin(φ − δ) times the Earth's 0.25° a minute.
    turn = 0.125 * np.cos(np.radians(19.825)) / np.sin(np.radians(19.825 - 4.35))
    assert info.angles_deg == pytest.approx([-6.14017 + 4.43 - 0.7 - 0.262 + turn], abs=0.02)
    assert (info.mid_time(0), info.pixel_scale_mas) == (datetime(2017, 2, 28, tzinfo=UTC), 9.971)


def test_nirc2_s_frames_are_told_apart_by_offsets_data_and_rules(describe):
    optics, quiet = Optics(1e6 * airy(3.6), 3.5, 0, level=1e-3), np.tile(NOISE[0], (2, 1))
    halo = quiet + optics.image((128, 128), (60, 70))
    star = quiet + optics.image((128, 128), (60.2, 70.6), [(0, 0, 0.01)], halo=False)

    def kind(data, **cards):
        return describe(
            NIRC2, np.float32(data), **{"ROTMODE": "vertical angle", "RAOFF": 0.0, "DECOFF": 0.0} | cards
        ).kind

    assert [kind(halo), kind(halo, RAOFF=0.003), kind(quiet), kind(np.minimum(star, 1000))] == ["science"] * 4
    assert [kind(star), kind(read_image(real(NIRC2)))] == ["psf"] * 2
    assert [kind(quiet, RAOFF=0.003), kind(quiet, SHRNAME="closed"), kind(quiet, FLIMAGIN="on")] == [
        "sky",
        "dark",
        "flat",
    ]
    rules = [{"kind": "sky", "header": {"OBJECT": "sky*"}}, {"kind": "science", "header": {"ITIME": (0.05, 0.06)}}]
    assert [kind(star, settings={"rules": rules}), kind(halo, settings={"rules": rules}, OBJECT="SKY 2")] == [
        "science",
        "sky",
    ]


@pytest.mark.parametrize(("planes", "has_mean"), [(200, True), (180, True), (180, False)])
def test_the_real_naco_header_gives_its_angles_and_the_mean_plane_is_dropped(describe, planes, has_mean):
    info = describe(NACO, np.array([*NOISE[:planes], *[NOISE[:planes].mean(axis=0)] * has_mean]))
    assert (info.kind, info.target, info.count, info.pixel_scale_mas) == ("science", "HD100546", planes, 27.19)
    assert info.angles_deg == pytest.approx(np.linspace(-108.34818, -108.16039, 2 * planes + 1)[1::2])
    assert (info.mid_time(planes - 1) - info.start).total_seconds() == pytest.approx(
        33.912 * (1 - 0.5 / planes), abs=0.01
    )
    np.testing.assert_array_equal(list(Reader(Config()).planes(info)), NOISE[:planes])


def test_a_reduced_frame_that_kept_its_instrument_s_header_is_generic(describe):
    assert describe(IRDIS, NOISE[0], PARANG=12.0).instrument == "generic"


def test_another_package_can_add_an_instrument(tmp_path, monkeypatch):
    (tmp_path / "my_camera.py").write_text(
        "from dataclasses import replace\n"
        "from paco_stream.ingest.instruments import generic\n"
        "NAME = 'mine'\n"
        "def recognises(header): return header.word('INSTRUME') == 'mine'\n"
        "def describe(file, config): return replace(generic.describe(file, config), instrument=NAME)\n"
    )
    (tmp_path / "mine-1.dist-info").mkdir()
    (tmp_path / "mine-1.dist-info" / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (tmp_path / "mine-1.dist-info" / "entry_points.txt").write_text("[paco_stream.instruments]\nmine = my_camera\n")
    monkeypatch.syspath_prepend(tmp_path)
    files.hdu(NOISE[0], INSTRUME="MINE").writeto(tmp_path / "a.fits")
    assert Reader(Config()).describe(tmp_path / "a.fits").instrument == "mine"
    with pytest.raises(InputError, match="'nirc' is none of mine, irdis"):
        Reader(Config(instrument=Instrument(name="NIRC")))


def test_the_real_nirc2_file_reads_the_same_when_packed(tmp_path):
    shutil.copy(real(NIRC2), tmp_path / "plain.fits")
    for name, pack in {"a.fits.gz": gzip.compress, "a.fits.Z": ncompress.compress}.items():
        (tmp_path / name).write_bytes(pack(real(NIRC2).read_bytes()))
        np.testing.assert_array_equal(read_image(tmp_path / name), read_image(tmp_path / "plain.fits"))
