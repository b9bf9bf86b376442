"""Random simulated nights, and a way to take one through the live pipeline without sockets or sleeping."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from paco_stream.config import Config
from paco_stream.ingest.folder import Stamp
from paco_stream.ingest.reader import Reader
from paco_stream.observing.copying import Arrival
from paco_stream.observing.final import final_pass
from paco_stream.observing.night import Night
from paco_stream.observing.settings import Settings
from paco_stream.records import ImageUpdate, Verdict
from paco_stream.simulate.observation import Observation
from paco_stream.simulate.optics import Conditions
from paco_stream.simulate.replay import deliver
from tests.scenes import Cube, nearest


def random_night(seed, steady, frames=(48, 60, 90), minutes=(40, 120), log_photons=(7, 9.5)):
    """A target 3° to 40° from the zenith on either side, observed before or across transit."""
    random = np.random.default_rng(seed)
    count, minutes, pointing = int(random.choice(frames)), random.uniform(*minutes), Observation.pointing
    conditions = Conditions(
        fwhm_px=random.uniform(3.5, 5),
        star_photons=10 ** random.uniform(*log_photons),
        drifting_rad=10 ** random.uniform(-2.2, -1.3),
        drift_frames=10 ** random.uniform(0.5, 2.3),
        seeing_scatter=random.uniform(0, 0.1) if steady else random.uniform(0.15, 0.3),
    )
    return Observation(
        pointing=replace(pointing, dec_deg=pointing.latitude_deg + random.choice([-1, 1]) * random.uniform(3, 40)),
        n_frames=count,
        exposure_s=round(60 * minutes / count),
        start_minutes=minutes * random.uniform(-1.1, -0.2),
        conditions=conditions,
        seed=seed,
    )


def cube_of(observation):
    psf, *frames = (hdu.data for _, hdu in observation.files())
    return Cube(np.array(frames), observation.angles_deg, psf, observation.center, observation.conditions.fwhm_px)


class Telescope:
    """Feeds files to a `Night` on a clock of its own, and keeps what comes out."""

    def __init__(self, config):
        self.config = config
        self.now, self.updates, self.reduced = 0.0, [], []
        self._raw, self._reader = config.data_dir.with_name("raw"), Reader(config)
        self.night = Night(Settings.load(config), self._reader, self._keep, self.reduced.append, lambda: self.now)

    def observe(self, files, refresh=True):
        for path in deliver(files, self._raw):
            info = self._reader.describe(path)
            self.now += (info.exposure_s or 0) * len(info.angles_deg)
            self.night.take(Arrival(info, Stamp.of(path)))
            if refresh:
                self.night.refresh()
        self.night.refresh()

    def rewrite(self, files):
        for name, _ in files:
            (self._raw / name).unlink()
        self.observe(files)

    def wait(self, seconds):
        self.now += seconds
        self.night.refresh()

    def all(self, kind):
        return [update for update in self.updates if isinstance(update, kind)]

    def last(self, kind):
        return self.all(kind)[-1]

    def _keep(self, update):
        self.updates.append(update.report if isinstance(update, ImageUpdate) else update)


def forecast_misses(cube):
    """From a third of the frames, at each separation from 2 FWHM out: the error in magnitudes, and if the band held."""
    third = len(cube.frames) // 3
    forecast, final = cube.paco(third).forecast(cube.angles[third:]), cube.paco().contrast().achievable
    known = np.isfinite(final * forecast.achievable) & (forecast.separation_px >= 2 * cube.fwhm)
    return 2.5 * np.log10(final / forecast.achievable)[known], ((forecast.low <= final) & (final <= forecast.high))[
        known
    ]


def verdicts_of(observation, goal):
    """The verdict after each frame."""
    with TemporaryDirectory() as folder:
        telescope = Telescope(Config(data_dir=Path(folder, "data"), goal=goal))
        telescope.observe(observation.files())
    return telescope.all(Verdict)


def share_found(observation, count, separation_mas, contrast, injections=48):
    """Of independent injections around a ring, in the first `count` frames."""
    cube = cube_of(observation)
    smear = np.abs(np.diff(np.unwrap(cube.angles[:count], period=360))).mean()
    cube = replace(cube, frames=cube.frames[:count], angles=cube.angles[:count], smear_deg=smear)
    places = [
        cube.position(separation_mas / observation.pixel_scale_mas, 360 * n / injections) for n in range(injections)
    ]
    return np.mean(
        [nearest(cube.with_source(*at, contrast).paco().peaks(), *at, cube.fwhm) is not None for at in places]
    )


def reduced(config, files):
    """The final results of these files, in a folder of their own."""
    with TemporaryDirectory() as folder:
        telescope = Telescope(config.model_copy(update={"data_dir": Path(folder, "data")}))
        telescope.observe(files, refresh=False)
        telescope.night.finish()
        return final_pass(telescope.reduced[-1], Settings.load(config)).reduction


def depth_lost(reduction, reference):
    """In magnitudes, in the inner, middle and outer third of the separations that have a limit."""
    limits = np.array([reduction.curve.achievable, reference.curve.achievable], float)
    lost = 2.5 * np.log10(limits[0] / limits[1])
    return np.array([np.median(zone) for zone in np.array_split(lost[np.isfinite(lost)], 3)])
