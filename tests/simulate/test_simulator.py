from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from paco_stream.simulate.observation import Companion, Observation
from paco_stream.simulate.optics import Camera, Conditions
from tests.literal import on_detector


def test_speckles_are_as_wide_as_the_psf_and_drift():
    camera = Camera((96, 96), (48, 48), Conditions(seeing_scatter=0), seed=0)
    frames = np.array([camera.expose() for _ in range(60)])
    change = (frames - frames.mean(axis=0)) / frames.std(axis=0)
    assert np.mean(change[:, :, 1:] * change[:, :, :-1]) > 0.7 > 0.2 > np.mean(change[:, :, 6:] * change[:, :, :-6])
    # Turbulence that has not averaged out is new in each frame, so only part of the change persists.
    next_frame, tenth, fortieth = (np.mean(change[lag:] * change[:-lag]) for lag in (1, 10, 40))
    assert next_frame > 0.3 > tenth > 0 > fortieth
    assert frames.mean(axis=0).max() < 0.02 * camera.psf().max()
    assert camera.psf(201).sum() == pytest.approx(1e9, rel=0.05)


def test_seeing_moves_the_halo():
    def scatter(seeing_scatter):
        camera = Camera((64, 64), (32, 32), Conditions(seeing_scatter=seeing_scatter, drifting_rad=0), seed=0)
        return np.std(np.log([camera.expose().sum() for _ in range(40)]))

    assert scatter(0.3) > 5 * scatter(0)


def test_a_companion_lies_where_the_angle_says_and_is_smeared():
    quiet = Conditions(static_rad=0, drifting_rad=0, turbulence_rad=0)
    night = Observation(n_frames=1, exposure_s=600, companions=(Companion(600, 30, 0.01),), conditions=quiet)
    (_, psf), (_, frame) = night.files()
    x, y = on_detector(63.5 - 600 / 12.25 / 2, 63.5 + 600 / 12.25 * 3**0.5 / 2, frame.header["PARANG"], night.center)
    assert ndimage.center_of_mass(frame.data.clip(frame.data.max() / 4) - frame.data.max() / 4) == pytest.approx(
        (y, x), abs=0.1
    )
    assert frame.data.max() < 0.85 * 0.01 * psf.data.max() < list(replace(night, exposure_s=1).files())[1][1].data.max()
