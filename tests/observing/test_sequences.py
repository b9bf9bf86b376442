import os
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from paco_stream.config import Goal, Instrument, Sequence
from paco_stream.observing.final import final_pass
from paco_stream.observing.settings import Settings
from paco_stream.observing.spool import note_exclusions
from paco_stream.records import ContrastReport, DetectionsReport, FileReport, FrameReport, MapReport, SequenceReport
from tests import files
from tests.nights import Telescope
from tests.scenes import source_free


@pytest.fixture(scope="module")
def cube():
    empty = replace(source_free("white", 30, 60, seed=2, shape=(64, 64)), center=(31.5, 31.5))
    return empty.with_source(*empty.position(20, 300), 1e-3)


def reduction_of(telescope, config):
    telescope.night.finish()
    return final_pass(telescope.reduced[-1], Settings.load(config)).reduction


def test_returning_to_a_target_reopens_its_sequence(config, cube):
    telescope = Telescope(config)
    telescope.observe(files.frames(cube, np.s_[:10]))
    telescope.observe(files.frames(cube, np.s_[10:20], OBJECT="other"))
    telescope.observe(files.frames(cube, np.s_[20:], OBJECT="hd_1"))
    first, other, again = (report.sequence_id for report in telescope.all(SequenceReport))
    assert first == again != other
    assert [len(spool.frames()) for spool in telescope.reduced] == [10, 10]
    assert (telescope.last(MapReport).n_frames, telescope.last(MapReport).rotation_deg) == (20, pytest.approx(60))


@pytest.mark.parametrize(
    ("cards", "sequences"),
    [({"FILTER": "K"}, 2), ({"EXPTIME": 20.0}, 2), ({"EXPTIME": 10.01}, 1), ({"DATE_OBS": "2026-11-21T03:00:00"}, 2)],
)
def test_another_setup_or_night_is_another_sequence(config, cube, cards, sequences):
    telescope = Telescope(config)
    telescope.observe(files.frames(cube, np.s_[:2]) + files.frames(cube, np.s_[2:3], **cards))
    assert len(telescope.all(SequenceReport)) == sequences


def test_a_first_frame_of_the_wrong_shape_does_not_cost_the_sequence(config, cube):
    telescope = Telescope(config)
    telescope.observe([("odd.fits", files.hdu(cube.frames[0, :40], -1)), *files.frames(cube, np.s_[:6])])
    assert telescope.last(MapReport).n_frames == 6
    assert list({report.path: report.state for report in telescope.all(FileReport)}.values()) == ["used"] * 7


def test_calibrations_neither_start_nor_end_a_sequence_but_keep_it_alive(config, cube):
    telescope = Telescope(config)
    telescope.observe([("dark.fits", files.hdu(np.ones((20, 20)), IMAGETYP="DARK", OBJECT="dark"))])
    assert telescope.night.live is None
    telescope.observe(files.frames(cube, np.s_[:3]))
    telescope.wait(500)
    telescope.observe([("sky.fits", files.hdu(np.ones((20, 20)), IMAGETYP="sky", exposure=1.0))])
    telescope.wait(605)
    assert telescope.night.live is not None
    telescope.wait(10)
    assert telescope.night.live is None and len(telescope.reduced) == 1


def test_a_long_cube_is_not_idle_while_the_next_is_due(config, cube):
    telescope = Telescope(config)
    telescope.observe([("cube.fits", files.cube_file(cube, exposure=34.0))])
    telescope.wait(30 * 34 + 590)
    assert telescope.night.live is not None


def test_results_depend_on_neither_arrival_order_nor_copies(tmp_path, config, cube):
    ordered = Telescope(config)
    ordered.observe(files.psf(cube) + files.frames(cube), refresh=False)
    shuffled = Telescope(config.model_copy(update={"data_dir": tmp_path / "other" / "data"}))
    frames = files.frames(cube) + files.frames(cube, np.s_[4:6], prefix="twice")
    shuffled.observe(
        [frames[index] for index in np.random.default_rng(0).permutation(32)] + files.psf(cube), refresh=False
    )
    first, second = reduction_of(ordered, config), reduction_of(shuffled, config)
    assert len(first.detections) == 1
    assert (first.detections, first.curve, second.n_frames) == (second.detections, second.curve, 30)
    assert shuffled.last(DetectionsReport).detections[0].contrast is not None


def test_a_rewritten_file_replaces_its_frame(config, cube):
    telescope = Telescope(config)
    telescope.observe(files.frames(cube, np.s_[:5]))
    telescope.rewrite([("frame_002.fits", files.hdu(cube.frames[9], 2, cube.angles[9]))])
    assert (telescope.last(MapReport).n_frames, telescope.last(MapReport).rotation_deg) == (
        5,
        pytest.approx(9 * 60 / 29),
    )


@pytest.mark.parametrize(("settings", "factor"), [({}, 10), ({"psf_scale": 4}, 4)])
def test_a_psf_frame_is_scaled_by_exposure_unless_a_scale_is_given(config, cube, settings, factor):
    config = config.model_copy(update={"instrument": Instrument(**settings)})
    telescope = Telescope(config)
    telescope.observe(files.frames(cube) + files.psf(replace(cube, psf=cube.psf / factor), exposure=1.0), refresh=False)
    assert reduction_of(telescope, config).detections[0].contrast == pytest.approx(1e-3, rel=0.05)


def test_another_star_s_psf_is_not_used(config, cube):
    telescope = Telescope(config)
    telescope.observe(files.psf(cube, OBJECT="other") + files.frames(cube, np.s_[:2]))
    assert telescope.last(MapReport).model_psf


def test_a_mirrored_camera_with_other_keywords_needs_no_code(config, cube):
    keywords = {"angle": "ROT", "target": "STAR"}
    camera = Instrument(mirror=True, angle_sign=-1, angle_offset_deg=30, center=(35.5, 31.5), keywords=keywords)
    config = config.model_copy(update={"instrument": camera})
    frames = np.pad(cube.frames, ((0, 0), (0, 0), (0, 4)), "wrap")[..., ::-1]
    named = [
        (f"{n}.fits", files.hdu(frames[n], n, PARANG=None, OBJECT=None, ROT=30 - cube.angles[n], STAR="x"))
        for n in range(30)
    ]
    telescope = Telescope(config)
    telescope.observe(named, refresh=False)
    (found,) = reduction_of(telescope, config).detections
    assert (found.separation_px, found.position_angle_deg) == pytest.approx((20, 300), abs=0.5)


@pytest.mark.parametrize("angles", [np.linspace(0, 40, 30), np.zeros(30)])
def test_no_source_or_no_rotation_ends_with_no_detection(config, angles):
    empty = replace(source_free("drift", 30, 0, seed=3, shape=(64, 64)), angles=angles)
    telescope = Telescope(config)
    telescope.observe(files.psf(empty) + files.frames(empty), refresh=False)
    reduction = reduction_of(telescope, config)
    assert reduction.detections == [] and all(report.accepted for report in telescope.all(FrameReport))
    assert any(reduction.curve.achievable) == angles.any()


def test_candidates_keep_their_identity_and_history(config, cube):
    telescope = Telescope(config)
    telescope.observe(files.psf(cube) + files.frames(cube.with_source(*cube.position(22, 90), 1.5e-4)))
    seen = {
        (round(each.position_angle_deg / 30), each.id)
        for report in telescope.all(DetectionsReport)
        for each in report.detections
    }
    assert seen == {(10, 1), (3, 2)}
    history = telescope.last(DetectionsReport).detections[0].snr_history
    assert [count for count, _ in history] == list(range(history[0][0], 31)) and history[-1][1] > history[0][1]


def test_a_restart_with_corrected_settings_applies_them_to_the_whole_sequence(config, cube):
    Telescope(config).observe(files.frames(cube, np.s_[:15], PIXMAS=None), refresh=False)
    config = config.model_copy(update={"instrument": Instrument(angle_offset_deg=90, pixel_scale_mas=20)})
    telescope = Telescope(config)
    telescope.night.resume()
    telescope.observe(files.frames(cube, np.s_[15:]), refresh=False)
    reduction = reduction_of(telescope, config)
    assert (reduction.n_frames, reduction.rotation_deg) == (30, pytest.approx(60))
    assert [(found.separation_mas, found.position_angle_deg) for found in reduction.detections] == [
        pytest.approx((400, 30), abs=3)
    ]


def restarted(config, **instrument):
    telescope = Telescope(config.model_copy(update={"instrument": Instrument(**instrument)}))
    telescope.night.resume()
    return telescope


def test_new_settings_keep_the_goal_and_the_exclusions(config, cube):
    before = Telescope(config)
    before.observe(files.frames(cube, np.s_[:10]), refresh=False)
    before.night.set_goal(Goal(min_rotation_deg=50))
    note_exclusions(config.data_dir, before.night.live.spool.info.sequence_id, ("frame_001.fits",))
    night = restarted(config, angle_offset_deg=1).night
    assert (night.goal.min_rotation_deg, night.live.n_frames) == (50, 9)


def test_new_settings_lose_no_frame_whose_raw_file_is_gone_and_are_not_mixed_with_the_old(tmp_path, config, cube):
    Telescope(config).observe(files.frames(cube, np.s_[:10]), refresh=False)
    (tmp_path / "raw" / "frame_003.fits").unlink()
    for part in (np.s_[10:15], np.s_[15:]):
        telescope = restarted(config, angle_offset_deg=90)
        telescope.observe(files.frames(cube, part), refresh=False)
    telescope.rewrite(files.frames(cube, np.s_[:1]))
    assert "keeps its earlier settings" in telescope.last(FrameReport).reason
    old, new = sorted(telescope.night.sorter.spools, key=lambda spool: spool.last_time)
    assert telescope.reduced[0].info == old.info and telescope.night.live.spool is new
    assert final_pass(telescope.reduced[0], Settings.load(config)).reduction.n_frames == 10
    assert [frame.angle_deg for frame in old.frames()] == pytest.approx(cube.angles[:10])
    assert [frame.angle_deg for frame in new.frames()] == pytest.approx(cube.angles[10:] + 90)


def test_a_file_rewritten_after_new_settings_brings_them_to_its_whole_sequence(config, cube):
    before = Telescope(config)
    before.observe(files.frames(cube, np.s_[:5]), refresh=False)
    before.night.finish()
    before.reduced[0].mark("reduced")
    after = restarted(config, angle_offset_deg=90)
    after.rewrite(files.frames(cube, np.s_[2:3]))
    assert after.night.live is None
    assert [frame.angle_deg for frame in after.reduced[0].frames()] == pytest.approx(cube.angles[:5] + 90)


def test_a_name_that_is_used_again_keeps_its_earlier_frames_unless_only_their_time_was_wrong(config, cube):
    telescope = Telescope(config)
    telescope.observe([("latest.fits", files.frames(cube)[0][1])])
    for _, hdu in files.frames(cube, np.s_[1:10]):
        telescope.rewrite([("latest.fits", hdu)])
    telescope.rewrite([("latest.fits", files.hdu(np.float32(cube.frames[9]), 10, cube.angles[9]))])
    assert telescope.last(MapReport).n_frames == 10
    names = [Path(frame.file).name for frame in reduction_of(restarted(config), config).frames]
    assert names == [*(f"latest.fits~030{n // 6}{n % 6}0.000" for n in range(9)), "latest.fits"]


def renamed(made, first=0):
    return [(f"frame_{number:03d}.fits", hdu) for number, (_, hdu) in enumerate(made, first)]


def frames_on_disk(config):
    return [
        len(spool.frames()) for spool in sorted(restarted(config).night.sorter.spools, key=lambda each: each.last_time)
    ]


def test_names_used_again_across_changes_of_settings_lose_and_double_no_frame(tmp_path, config, cube):
    Telescope(config).observe(files.frames(cube, np.s_[:10]), refresh=False)
    while_down = renamed(files.frames(cube, np.s_[10:12]))
    for name, hdu in while_down:
        hdu.writeto(tmp_path / "raw" / name, overwrite=True)
    telescope = restarted(config, angle_offset_deg=90)
    telescope.rewrite(while_down + renamed(files.frames(cube, np.s_[12:15]), 2))
    assert telescope.night.live.n_frames == 5
    restarted(config, angle_offset_deg=45).observe(files.frames(cube, np.s_[15:18]))
    restarted(config).observe(files.frames(cube, np.s_[18:19]))
    assert frames_on_disk(config) == [5, 3, 11]


def test_a_psf_and_a_frame_may_take_each_other_s_name_and_an_excluded_frame_stays_out(config, cube):
    telescope = Telescope(config.model_copy(update={"sequence": Sequence(exclude=("frame_001.fits",))}))
    telescope.observe(files.frames(cube, np.s_[:10]))
    telescope.rewrite([("frame_000.fits", files.hdu(cube.psf, 10, IMAGETYP="psf"))])
    assert (telescope.last(MapReport).model_psf, telescope.last(MapReport).n_frames) == (False, 9)
    telescope.rewrite(renamed(files.frames(cube, np.s_[11:13])))
    assert (telescope.last(MapReport).model_psf, telescope.last(MapReport).n_frames) == (False, 10)


@pytest.mark.parametrize("mistaken_for", ["object", "sky"])
def test_a_file_corrected_to_be_a_psf_is_used(config, cube, mistaken_for):
    telescope, image = Telescope(config), np.pad(cube.psf, (0, 64 - len(cube.psf)))
    telescope.observe([*files.frames(cube, np.s_[:10]), ("star.fits", files.hdu(image, 10, IMAGETYP=mistaken_for))])
    telescope.rewrite([("star.fits", files.hdu(image, 10, IMAGETYP="psf"))])
    assert (telescope.last(MapReport).model_psf, telescope.last(MapReport).n_frames) == (False, 10)


@pytest.mark.parametrize("order", [1, -1])
def test_corrected_headers_make_a_new_reduction_and_touched_files_do_not(config, cube, order):
    def after_rewriting(made):
        telescope = restarted(config)
        telescope.rewrite(made[::order])
        results = [final_pass(spool, Settings.load(config)).reduction for spool in telescope.reduced[-1:]]
        for spool in telescope.reduced:
            spool.mark("reduced")
        return [(found.separation_mas, found.contrast) for result in results for found in result.detections]

    telescope = Telescope(config)
    telescope.observe(files.psf(cube) + files.frames(cube), refresh=False)
    telescope.night.finish()
    telescope.reduced[0].mark("reduced")
    assert after_rewriting(files.frames(cube)) == []
    assert after_rewriting(files.frames(cube, PIXMAS=13.0)) == [pytest.approx((260, 1e-3), rel=0.05)]
    assert after_rewriting(files.psf(cube, exposure=5.0)) == [pytest.approx((260, 5e-4), rel=0.05)]


def test_the_last_plane_of_a_coadd_that_dropped_another_can_be_excluded(config):
    cube = source_free("white", 40, 0.04, seed=0, shape=(48, 48))
    cube.frames[3] *= 50
    config = config.model_copy(update={"sequence": Sequence(exclude=("cube.fits[9]",))})
    telescope = Telescope(config)
    telescope.observe([("cube.fits", files.cube_file(cube, exposure=1.0))])
    assert telescope.night.live.n_frames == 30


def test_a_late_psf_of_an_earlier_block_does_not_move_the_planned_end(config, cube):
    telescope = Telescope(config)
    telescope.observe(files.frames(cube, np.s_[:12], BLOCKEND="2026-11-20T03:32:00"), refresh=False)
    telescope.observe(files.psf(cube, BLOCKEND="2026-11-20T02:40:00"))
    assert telescope.last(ContrastReport).forecast.at_planned_end.minutes == pytest.approx(30, abs=0.5)


@pytest.mark.parametrize(("cards", "is_warned"), [({}, True), ({"OBSGEO_L": -155.5, "OBSGEO_B": 19.8}, False)])
def test_a_night_that_will_end_at_noon_utc_for_want_of_a_site_says_so(config, cube, cards, is_warned):
    telescope = Telescope(config)
    telescope.observe(files.frames(cube, np.s_[:1], DATE_OBS="2026-11-20T11:00:00", **cards))
    assert any("12:00 UTC" in problem for problem in telescope.night.problems) == is_warned


@pytest.mark.parametrize(
    ("settings", "is_doubted"),
    [
        ({}, True),
        ({"mirror": True}, True),
        ({"center": (52, 63)}, False),
        ({"center": (52, 63), "mirror": True}, False),
    ],
)
def test_a_centre_away_from_the_starlight_is_pointed_out(config, settings, is_doubted):
    sky = source_free("drift", 2, 10, seed=0)
    telescope = restarted(config, **settings)
    telescope.observe(files.frames(replace(sky, frames=np.roll(sky.frames, -12, axis=2))))
    doubts = [problem for problem in telescope.night.problems if "instrument.center" in problem]
    assert [[int(at) for at in re.findall(r"\d+", doubt)] for doubt in doubts] == [
        pytest.approx([52, 64], abs=2)
    ] * is_doubted


def test_a_sequence_that_had_ended_is_reduced_after_a_restart_and_not_reopened(config, cube):
    before = Telescope(config)
    before.observe(files.frames(cube, np.s_[:3]))
    before.night.finish()
    after = Telescope(config)
    after.night.resume()
    after.wait(0)
    assert after.night.live is None and len(after.reduced) == 1


def test_touching_copying_or_correcting_old_files_leaves_the_live_sequence_alone(config, cube):
    telescope, old = Telescope(config), files.frames(cube, np.s_[:4])
    telescope.observe(old + files.frames(cube, np.s_[4:8], OBJECT="next"))
    telescope.rewrite(old[3:])
    telescope.observe(files.frames(cube, np.s_[3:4], prefix="copy"))
    telescope.rewrite(files.frames(cube, np.s_[:1], IMAGETYP="sky"))
    telescope.rewrite(files.frames(cube, np.s_[1:2], OBJECT="next"))
    assert [report.target for report in telescope.all(SequenceReport)] == ["HD 1", "next"]
    assert telescope.night.live.n_frames == 5
    assert final_pass(telescope.reduced[-1], Settings.load(config)).reduction.n_frames == 2


def test_a_psf_that_disagrees_is_named_and_not_averaged_in(config, cube):
    telescope = Telescope(config)
    dim = [("dim.fits", files.hdu(cube.psf / 10, IMAGETYP="psf"))]
    telescope.observe(files.psf(cube) + dim + files.frames(cube), refresh=False)
    assert "dim.fits not used" in telescope.night.live.problems[0]
    assert reduction_of(telescope, config).detections[0].contrast == pytest.approx(1e-3, rel=0.05)


@pytest.mark.parametrize(
    ("light", "kept"),
    [
        ([0.2] * 10 + [1] * 30, range(10, 40)),
        ([20] + [1] * 39, range(1, 40)),
        ([1] * 10 + [0.2] * 25 + [1] * 5, [*range(10), *range(35, 40)]),
        ([1] * 15 + [6] * 12 + [1] * 13, [*range(15), *range(24, 40)]),
        ([1] * 10 + [0.8, 0.6] + [0.3 * 0.95**step for step in range(28)], range(12)),
    ],
    ids=["a cloudy start", "a bad first frame", "a long cloud", "a bright spell", "thickening cloud"],
)
def test_which_frames_count_as_the_light_changes(config, light, kept):
    sky = source_free("drift", 40, 40, seed=4, shape=(96, 96))
    telescope = Telescope(config)
    telescope.observe(files.frames(replace(sky, frames=sky.frames * np.array(light)[:, None, None])), refresh=False)
    assert telescope.night.live.n_frames == len(kept)
    assert [index for index, frame in enumerate(reduction_of(telescope, config).frames) if frame.accepted] == list(kept)


def test_old_frames_are_dropped_from_the_spool_only_once_reduced(config, cube):
    telescope = Telescope(config)
    for name in ("reduced", "waiting", "tonight"):
        telescope.observe(files.frames(cube, np.s_[:2], prefix=name, OBJECT=name))
    telescope.reduced[0].mark("reduced")
    for spool in telescope.reduced:
        os.utime(spool.folder / "journal.jsonl", (0, 0))
    telescope.night.finish()
    assert [spool.has_frames for spool in telescope.reduced] == [False, True, True]
    telescope.observe(files.frames(cube, np.s_[2:3], OBJECT="reduced"))
    assert "no longer kept" in telescope.last(FrameReport).reason
