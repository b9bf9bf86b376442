"""Random simulated nights, and a way to take one through the live pipeline without sockets or sleeping."""

from dataclasses import replace

import numpy as np

from paco_stream.ingest.folder import Stamp
from paco_stream.ingest.generic import Generic
from paco_stream.observing.accumulator import Settings
from paco_stream.observing.night import Night
from paco_stream.observing.sorter import Arrival
from paco_stream.records import MapUpdate
from paco_stream.simulate.observation import Observation
from paco_stream.simulate.optics import Conditions
from paco_stream.simulate.replay import deliver
from tests.scenes import Cube


def random_night(seed, steady, frames=(48, 60, 90)):
    """A target 3° to 40° from the zenith on either side, observed for 40 to 120 minutes before or across transit."""
    random = np.random.default_rng(seed)
    count, minutes, pointing = int(random.choice(frames)), random.uniform(40, 120), Observation.pointing
    conditions = Conditions(
        fwhm_px=random.uniform(3.5, 5),
        star_photons=10 ** random.uniform(7, 9.5),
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
        self.now, self.updates, self.reduced = 0.0, [], []
        self._raw, self._instrument = config.data_dir.with_name("raw"), Generic(config.instrument, config.site)
        self.night = Night(Settings.load(config), self._instrument, self._keep, self.reduced.append, lambda: self.now)

    def observe(self, files, refresh=True):
        for path in deliver(files, self._raw):
            info = self._instrument.describe(path)
            self.now += (info.exposure_s or 0) * len(info.angles_deg)
            self.night.take(Arrival(info, Stamp.of(path)))
            if refresh:
                self.night.refresh()
        self.night.refresh()

    def wait(self, seconds):
        self.now += seconds
        self.night.refresh()

    def all(self, kind):
        return [update for update in self.updates if isinstance(update, kind)]

    def last(self, kind):
        return self.all(kind)[-1]

    def _keep(self, update):
        self.updates.append(update.report if isinstance(update, MapUpdate) else update)
