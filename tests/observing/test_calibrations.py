"""Raw frames through the generic instrument, and what all instruments share."""

import gzip
import io
import json
from dataclasses import replace

import ncompress
import numpy as np
import pytest
from astropy.io import fits

from paco_stream.config import Detection, Instrument, load_config
from paco_stream.observing.final import final_pass
from paco_stream.observing.settings import Settings
from paco_stream.records import FileReport, FrameReport, MapReport, SequenceReport
from tests import files, raw_nights
from tests.daemons import ROOT, run
from tests.nights import Telescope, depth_lost, reduced
from tests.scenes import airy, source_free

OPTICS = raw_nights.Optics(3e6 * airy(4.0, 65), 3.9, seed=1, level=1e-3)
ANGLES, COMPANION = np.linspace(10, 60, 30), (35, 200, 2e-4)


def generic_night(detector, dithers=False, warp=0.0, **cards):
    """The detector shows the sky stretched along y by 1 / (1 + warp)."""
    night = [("psf.fits", files.hdu(OPTICS.psf, -1, IMAGETYP="psf", **cards))]
    for index, angle in enumerate(ANGLES):
        shift = np.array([index % 3, index // 3 % 3]) * dithers
        star = np.array([61.4, 64 + 2.2 / (1 + warp)]) + shift + index * 0.03 * dithers
        light = OPTICS.image((129, 129), star, raw_nights.tracks([COMPANION], [angle]), 1 + warp)
        header = cards | {"XOFF": shift[0], "YOFF": shift[1]}
        night.append((f"frame_{index:02d}.fits", files.hdu(detector.read(light + 2000), index, angle, **header)))
    return night


def calibrations(detector):
    def frame(name, level, index):
        return f"{name}{index}.fits", files.hdu(detector.read(np.full((129, 129), level), 50), index, IMAGETYP=name)

    return [frame("sky", 2000.0, 31), frame("flat", 1000.0, -900), frame("flat", 30000.0, -901)]


def is_the_companion(found):
    radius, angle, flux = COMPANION
    place = found.separation_px * np.exp(1j * np.radians(found.position_angle_deg))
    return (
        abs(place - radius * np.exp(1j * np.radians(angle))) < 0.3 and abs(2.5 * np.log10(found.contrast / flux)) < 0.15
    )


@pytest.fixture
def detector():
    return raw_nights.made_up_detector((129, 129), 5.0, seed=0)


def test_the_worked_example_of_a_new_camera(tmp_path, detector):
    """It has other keywords, a dither and a drift, and its calibrations in a folder of their own."""
    (tmp_path / "camera.toml").write_bytes((ROOT / "services" / "new_camera.toml").read_bytes())
    for folder, night in {"raw": generic_night(detector, dithers=True), "calibrations": calibrations(detector)}.items():
        (tmp_path / folder).mkdir()
        for name, hdu in night:
            for old, new in {"OBJECT": "TARGET", "EXPTIME": "INTTIME", "PARANG": "ROTANG"}.items():
                hdu.header.rename_keyword(old, new)
            hdu.header["ROTANG"] = 90 - hdu.header["ROTANG"]
            hdu.header["OBSTYPE"] = hdu.header.pop("IMAGETYP", "object").replace("psf", "unsat")
            hdu.writeto(tmp_path / folder / name)
    assert "no sky" not in run("reduce", "raw", "--config", "camera.toml", cwd=tmp_path)
    (row,) = json.loads(run("query", "detections", "--config", "camera.toml", "--format", "json", cwd=tmp_path))
    assert is_the_companion(type("Row", (), row))
    assert load_config(tmp_path / "camera.toml").instrument.calibration_dir == tmp_path / "calibrations"


def test_a_missing_calibration_is_a_problem_and_a_late_one_applies_to_a_finished_sequence(config, detector):
    camera = Instrument(center=(61.4, 66.2), calibrations=("psf", "sky", "flat"))
    config, night = config.model_copy(update={"instrument": camera}), generic_night(detector)
    late, telescope = calibrations(detector), Telescope(config)
    telescope.observe(night, refresh=False)
    assert [problem[:7] for problem in telescope.night.live.problems] == ["no sky ", "no flat"]
    telescope.night.finish()
    telescope.observe(late, refresh=False)
    before, after = (final_pass(spool, Settings.load(config)).reduction for spool in telescope.reduced)
    in_time = reduced(config, late + night)
    assert "no flat" in before.curve.reason and after.curve.reason is None and telescope.night.live is None
    assert (after.detections, after.curve) == (in_time.detections, in_time.curve) and after.curve != before.curve
    assert is_the_companion(*after.detections)


def test_reduced_frames_take_no_calibration(config, detector):
    telescope = Telescope(config.model_copy(update={"instrument": Instrument(reduced=True)}))
    telescope.observe(calibrations(detector) + generic_night(detector)[:3])
    assert {report.reason for report in telescope.all(FileReport) if report.kind == "flat"} == {
        "instrument.reduced is set"
    }


@pytest.mark.parametrize("by", ["anamorphism", "distortion"])
def test_a_stretch_or_a_distortion_map_with_a_given_flat_and_mask(tmp_path, config, detector, by):
    images = {"flat": 3 * detector.flat, "mask": np.uint8(~detector.bad), "x": np.zeros((129, 129))}
    images["y"] = images["x"] + 0.05 * (np.arange(129.0)[:, None] - 64)
    for name, image in images.items():
        fits.writeto(tmp_path / f"{name}.fits", image)
    geometry = {"anamorphism": 1.05, "distortion": (tmp_path / "x.fits", tmp_path / "y.fits")}
    camera = Instrument(
        flat=tmp_path / "flat.fits", bad_pixels=tmp_path / "mask.fits", centering="hole", **{by: geometry[by]}
    )
    assert is_the_companion(
        *reduced(config.model_copy(update={"instrument": camera}), generic_night(detector, warp=0.05)).detections
    )


def test_an_outer_radius_crops_the_work(config):
    empty = replace(source_free("white", 20, 40, seed=1), center=(63.5, 63.5))
    cube = empty.with_source(*empty.position(20, 30), 1e-3).with_source(*empty.position(50, 200), 1e-3)
    result = reduced(
        config.model_copy(update={"detection": Detection(outer_radius_mas=300)}), files.psf(cube) + files.frames(cube)
    )
    assert result.sequence.shape == (80, 80) and np.isfinite(result.curve.achievable[29])
    assert [(found.separation_mas, found.position_angle_deg) for found in result.detections] == [
        pytest.approx((200, 30), abs=3)
    ]


def test_oversampled_frames_are_binned(config):
    empty = replace(
        source_free("white", 20, 60, seed=1, shape=(200, 200)), center=(99.5, 99.5), psf=1e4 * airy(13, 101)
    )
    cube = empty.with_source(*empty.position(70, 30), 1e-3)
    result = reduced(config, files.frames(cube) + files.psf(cube))
    (found,) = result.detections
    assert (result.sequence.shape, result.sequence.pixel_scale_mas, round(result.fwhm_px, 1)) == ((66, 66), 30, 4.4)
    assert (found.separation_mas, found.position_angle_deg, 1e3 * found.contrast) == pytest.approx(
        (700, 30, 1), rel=0.02
    )
    (unscaled,) = reduced(config, files.frames(cube, PIXMAS=None) + files.psf(cube, PIXMAS=None)).detections
    assert (unscaled.separation_px, 1e3 * unscaled.contrast) == pytest.approx((70, 1), rel=0.02)


@pytest.mark.parametrize(("rotation_deg", "group"), [(6, 10), (24, 3), (120, 1)])
def test_a_fast_cube_is_coadded_by_time_and_by_smear_without_its_odd_planes(config, rotation_deg, group):
    cube = source_free("white", 300, rotation_deg, seed=1, shape=(48, 48))
    cube.frames[44] += 30 * airy(9, 48)
    telescope = Telescope(config)
    telescope.observe([("cube.fits", files.cube_file(cube, exposure=1.0))])
    reports = telescope.all(FrameReport)
    assert max(report.integrations for report in reports) == group
    assert group < 5 or [report.plane for report in reports if not report.accepted] == [44]
    assert (
        telescope.last(MapReport).n_frames
        == sum(report.integrations for report in reports if report.accepted)
        >= (299 if group > 4 else 297)
    )


def test_many_single_frames_are_coadded_at_no_cost_in_depth(config):
    empty = replace(source_free("white", 600, 40, seed=1, shape=(64, 64)), center=(31.5, 31.5))
    cube = empty.with_source(*empty.position(20, 30), 1e-4)
    result, alone = reduced(config, files.psf(cube) + files.frames(cube, exposure=10.0)), empty.paco().contrast()
    assert result.n_frames == 600 and result.detections[0].contrast == pytest.approx(1e-4, rel=0.15)
    assert abs(np.nanmedian(2.5 * np.log10(np.array(result.curve.achievable, float) / alone.achievable))) < 0.1


def test_a_sustained_run_of_centring_files_is_science_with_its_spots_masked(config, real_cube):
    night = raw_nights.irdis_night([(30, 70, 2e-4, 2e-4)], files=6, waffle_science=True)
    telescope = Telescope(config.model_copy(update={"detection": Detection(outer_radius_mas=1000)}))
    telescope.observe(night.files[:3], refresh=False)
    assert telescope.night.live is None
    telescope.observe(night.files[3:], refresh=False)
    telescope.night.finish()
    result = final_pass(telescope.reduced[-1], Settings.load(telescope.config)).reduction
    assert len(telescope.all(SequenceReport)) == 1 and result.n_frames == 24 and "centring" not in result.curve.reason
    assert [(found.separation_px, found.position_angle_deg) for found in result.detections] == [
        pytest.approx((30, 70), abs=0.4)
    ]
    assert np.abs([frame.star_px for frame in result.frames] - np.array(night.stars)).max() < 0.15


def test_an_unknown_neutral_density_withholds_the_contrast_until_it_is_given(config, real_cube):
    night = raw_nights.naco_night(cubes=6)
    night.files[0][1].header["ESO INS OPTI3 NAME"] = "ND_Long"
    unknown = reduced(config, night.files)
    assert unknown.model_psf and "transmission of ND_Long is unknown" in unknown.curve.reason
    known = reduced(config.model_copy(update={"instrument": Instrument(nd_transmission={"nd_long": 0.5})}), night.files)
    assert known.detections[0].contrast == pytest.approx(raw_nights.NACO_COMPANIONS[1][2] / 2, rel=0.2)


def test_files_as_users_save_them_give_the_same_result(config):
    empty = replace(source_free("white", 16, 60, seed=2, shape=(48, 48)), center=(23.5, 23.5))
    cube = empty.with_source(*empty.position(14, 300), 1e-3)
    plain = files.frames(replace(cube, frames=np.rint(100 * cube.frames)), RA=86.825, DEC=-51.5)
    names = [
        "a.FITS",
        "b.fit",
        "c.Fts",
        "d.fits.gz",
        "e.fits.Z",
        "f.fits.fz",
        "g.fits",
        "SPHER.2026-11-20T03:01:10.000.fits",
    ]
    names += ["with space.fits", "2026-11-19/j.fits", *(f"{n}.fits" for n in range(6))]
    varied = [hdu.copy() for _, hdu in plain]
    varied[5] = fits.HDUList(
        [
            fits.PrimaryHDU(),
            fits.CompImageHDU(varied[5].data, varied[5].header, compression_type="GZIP_2", quantize_level=0),
        ]
    )
    varied[6] = fits.HDUList([fits.PrimaryHDU(header=varied[6].header), fits.ImageHDU(varied[6].data)])
    varied[0].header.update({"RA": "05:47:18", "DEC": "-51 30 00"})
    spellings = [
        {"DATE-OBS": "2026-11-20 03:01:40"},
        {"DATE-OBS": "2026-11-20T03:01:50.000000000Z"},
        {"DATE-OBS": "2026-11-20T00:02:00-03:00"},
        {"DATE-OBS": "2026-11-20", "UT": "3:02:10.0"},
        {"DATE-OBS": "2026/11/20", "TIME-OBS": "03:02:20"},
        {"DATE-OBS": "20/11/26", "TIME-OBS": "03:02:30"},
    ]
    for hdu, cards in zip(varied[10:], spellings, strict=True):
        hdu.header.update(cards)
    for index, pack in {3: gzip.compress, 4: ncompress.compress}.items():
        varied[index].writeto(content := io.BytesIO())
        varied[index] = config.data_dir.with_name(f"packed{index}")
        varied[index].write_bytes(pack(content.getvalue()))
    first, second = (
        reduced(config, files.psf(cube) + night) for night in (plain, list(zip(names, varied, strict=True)))
    )
    assert len(first.detections) == 1 and not depth_lost(first, second).any()
    assert (first.detections, first.sequence.sequence_id) == (second.detections, second.sequence.sequence_id)
    assert [frame.mid_time for frame in first.frames] == [frame.mid_time for frame in second.frames]
    assert (second.sequence.ra_deg, second.sequence.dec_deg) == pytest.approx((86.825, -51.5))


def test_a_spool_of_the_first_release_resumes_without_its_raw_files(config):
    cube, folder = source_free("white", 10, 30, seed=1, shape=(40, 40)), config.data_dir / "spool" / "old"
    (folder / "arrays").mkdir(parents=True)
    info = {
        "sequence_id": "old",
        "target": "HD 1",
        "night": "2026-11-19",
        "instrument": "generic",
        "channels": ["main"],
    }
    info |= {"exposure_s": 10.0, "shape": [40, 40], "center": [19.5, 19.5], "pixel_scale_mas": 10.0}
    info |= dict.fromkeys(["filter", "ra_deg", "dec_deg", "latitude_deg", "longitude_deg"])
    read_with = dict.fromkeys(["pixel_scale_mas", "center", "saturation"])
    read_with |= {"angle_offset_deg": 0.0, "angle_sign": 1, "mirror": False, "keywords": {"target": "OBJECT"}}
    (folder / "sequence.json").write_text(json.dumps({"info": info, "read_with": read_with}))
    lines = [{"path": "/gone/psf.fits", "kind": "psf", "arrays": ["psf"], "mid_times": [], "angles_deg": []}]
    np.save(folder / "arrays" / "psf.npy", cube.psf)
    for n, (frame, angle) in enumerate(zip(cube.frames, cube.angles, strict=True)):
        np.save(folder / "arrays" / f"{n}.npy", frame)
        times = {"start": f"2026-11-20T03:0{n}:00Z", "mid_times": [f"2026-11-20T03:0{n}:05Z"]}
        lines.append({"path": f"/gone/{n}.fits", "kind": "science", "arrays": [str(n)], "angles_deg": [angle]} | times)
    common = {"stamp": [1, 1], "start": None, "exposure_s": 10.0, "planned_end": None}
    (folder / "journal.jsonl").write_text("".join(f"\n{json.dumps(common | line)}" for line in lines))
    telescope = Telescope(config)
    telescope.night.resume()
    telescope.wait(0)
    assert (telescope.last(MapReport).n_frames, telescope.last(MapReport).model_psf) == (10, False)


def test_a_star_that_slips_off_the_coronagraph_is_no_psf(config, real_cube):
    night = raw_nights.nirc2_night().files[:20]
    name, slipped = night[7]
    for _, hdu in night:
        hdu.data //= 30
    slipped.data[104:169, 97:162] += np.int32(2e5 * airy(4.6, 65))
    result = reduced(config, night)
    assert [frame.reason.split(": ")[:2] for frame in result.frames if frame.reason] == [
        [name, "a star off the coronagraph"]
    ]
