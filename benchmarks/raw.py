"""Raw instruments at full size: python -m benchmarks.raw [irdis] [naco]. Fails if a required figure is missed."""

import resource
import statistics
import sys
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.table import conclude
from paco_stream.config import Config
from paco_stream.ingest.folder import Stamp
from paco_stream.ingest.reader import Reader
from paco_stream.observing.accumulator import accumulate
from paco_stream.observing.copying import Arrival
from paco_stream.observing.settings import Settings
from paco_stream.observing.sorter import Sorter
from paco_stream.simulate.raw_formats import FORMATS
from paco_stream.simulate.raw_night import RawNight
from paco_stream.simulate.replay import deliver
from tests.daemons import RunningDaemon

NACO_CUBES, NACO_CUBE_S = 195, 37


def irdis(folder):
    """Reading, spooling, calibrating, vetting and adding, once the first 16 frames have settled the calibration."""
    config, form = Config(data_dir=folder / "data"), FORMATS["irdis"]
    reader, seconds = Reader(config), []
    sorter = Sorter(config.data_dir, config, reader, lambda report: None)
    paths = list(deliver(RawNight(form.usual, form).files(), folder / "raw"))
    science = [path for path in paths if reader.describe(path).kind == "science"]
    for path in paths:
        if path not in science[4:]:
            sorter.file(Arrival(reader.describe(path), Stamp.of(path)))
    sorter.hand_out()
    accumulator = accumulate(sorter.spools[0], Settings.load(config))
    for path in science[4:]:
        began = time.perf_counter()
        sorter.file(Arrival(reader.describe(path), Stamp.of(path)))
        assert accumulator.catch_up() is None
        seconds.append((time.perf_counter() - began) / form.planes_per_file)
    assert accumulator.n_frames == form.usual.n_frames
    each = statistics.median(seconds)
    return [("one IRDIS integration, both channels", f"{each:.3f} s", "0.25 s", each <= 0.25)]


class QuickNight(RawNight):
    """Draws noise from a pool, since making 39,000 frames afresh would take longer than reducing them."""

    def _read_out(self, take, time):
        if time == take.mid_times[0]:
            self._base = super()._read_out(take, time)
        if not hasattr(self, "_pool"):
            self._pool = 70 * self._random.standard_normal(8 * self._base.size, np.float32)
        first = self._random.integers(7 * self._base.size)
        return self._base + self._pool[first : first + self._base.size].reshape(self._base.shape)


def naco(folder):
    """The real daemon. Only its own time counts: from each file's arrival to its map, and the final pass."""
    form = FORMATS["naco"]
    night = replace(form.usual, n_frames=200 * NACO_CUBES, exposure_s=0.15, size=512, start_minutes=-60)
    daemon, busy_s = RunningDaemon(folder).start(), 0.0
    try:
        for path in deliver(QuickNight(night, replace(form, sky_every=20, overhead=1.17)).files(), daemon.raw):
            began = time.perf_counter()
            # The daemon answers this once it has taken in the file and refreshed.
            while daemon.sql(f"SELECT count(*) FROM files WHERE path = '{path}'") == [(0,)]:
                time.sleep(0.02)
            daemon.ask({"command": "goal"})
            busy_s += time.perf_counter() - began
            if daemon.sql(f"SELECT kind FROM files WHERE path = '{path}'") == [("science",)]:
                path.unlink()
        began = time.perf_counter()
        daemon.command("finish")
        busy_s += time.perf_counter() - began
        (sequence,) = daemon.query("sequences")
        live_gb = int(Path(f"/proc/{daemon.process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1e6
    finally:
        daemon.close()
    assert sequence["n_frames"] > 0.99 * night.n_frames and sequence["n_detections"] >= 1, sequence
    speed = NACO_CUBES * NACO_CUBE_S / busy_s
    memory_gb = live_gb + resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6
    return [
        ("two hours of NaCo, 39,000 × 512²", f"{busy_s:.0f} s, {speed:.0f} × real time", "10 ×", speed >= 10),
        ("the daemon's peak memory plus its final pass's", f"{memory_gb:.1f} GB", "4 GB", memory_gb <= 4),
    ]


def main():
    rows = []
    for name in sys.argv[1:] or ["irdis", "naco"]:
        with TemporaryDirectory() as folder:
            rows += {"irdis": irdis, "naco": naco}[name](Path(folder))
    conclude("raw instruments", rows)


if __name__ == "__main__":
    main()
