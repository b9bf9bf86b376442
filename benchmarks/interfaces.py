"""The product's times through the daemon and the command line."""

import os
import socket
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.table import seconds
from paco_stream.config import Config
from paco_stream.simulate.raw_formats import FORMATS
from paco_stream.simulate.raw_night import RawNight
from tests import files
from tests.daemons import RunningDaemon, run
from tests.nights import Telescope
from tests.scenes import Cube

_TIMED = 12


def night_of(case, pixels=None):
    """Its last files are its last frames."""
    frames = enumerate(zip(case.frames() if pixels is None else pixels, case.angles, strict=True))
    psf = ("psf.fits", files.hdu(case.psf, IMAGETYP="psf"))
    return [psf, *((f"{n:04d}.fits", files.hdu(frame, n, angle)) for n, (frame, angle) in frames)]


def irdis_night():
    form = replace(FORMATS["irdis"], planes_per_file=1)
    night = list(RawNight(replace(form.usual, n_frames=96), form).files())
    return sorted(night, key=lambda file: file[1].header["ESO DPR TYPE"] == "OBJECT")


def refresh_s(case):
    """From the frame in the spool to the verdict."""
    with TemporaryDirectory() as folder:
        telescope, night, times = Telescope(Config(data_dir=Path(folder, "data"))), night_of(case), []
        telescope.observe(night[:-5], refresh=False)
        refresh = telescope.night.refresh
        telescope.night.refresh = lambda: times.append(seconds(refresh))
        for file in night[-5:]:
            telescope.observe([file], refresh=False)
    return np.median(times)


def final_pass_s(case):
    """With 10 sources, from the daemon's `finish` to its answer."""
    cube = Cube(np.array(list(case.frames())), case.angles, case.psf, case.center, 4.5, np.diff(case.angles)[0])
    for index in range(10):
        cube = cube.with_source(*cube.position(40 * (index + 1), 57 * index), 1e-4 * 1.5**index)
    night = night_of(case, cube.frames.astype(np.float32))
    with TemporaryDirectory() as folder, closing(RunningDaemon(Path(folder)).start()) as daemon:
        daemon.put(night)
        daemon.expect("verdict", n_frames=case.count)
        elapsed = seconds(lambda: daemon.ask({"command": "finish", "wait": True}))
        assert len(daemon.query("detections")) == 10
    return elapsed


def latency_s(night, channel="main"):
    """From a closed file to its map at a subscriber: the 95th percentile of the last frames."""
    with TemporaryDirectory() as folder:
        daemon, times = RunningDaemon(Path(folder)).start(), []
        try:
            daemon.put(night[:-_TIMED])
            for count, file in enumerate(night[-_TIMED:], 96 - _TIMED):
                daemon.expect("verdict", n_frames=count)
                daemon.put([file])
                times.append(seconds(lambda count=count: daemon.expect("map", n_frames=count + 1, channel=channel)))
        finally:
            daemon.close()
    return np.percentile(times, 95)


def commands_s():
    with TemporaryDirectory() as folder:
        daemon = RunningDaemon(Path(folder)).start()
        try:
            commands = {words: partial(daemon.command, *words.split()) for words in ("status", "query detections")}
            commands = {"--help": partial(run, "--help", cwd=folder)} | commands
            return {words: min(seconds(command) for _ in range(3)) for words, command in commands.items()}
        finally:
            daemon.close()


def starts_s():
    """Until the daemon tells systemd that it is ready: with an empty cache, and with a warm one."""
    with TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(address := f"{folder}/notify")
        systemd.settimeout(120)
        daemon, times = RunningDaemon(Path(folder)), []

        def start():
            daemon.start(wait=False, env=os.environ | {"NUMBA_CACHE_DIR": f"{folder}/cache", "NOTIFY_SOCKET": address})
            while b"READY=1" not in systemd.recv(4096):
                pass

        with closing(daemon):
            for _ in range(4):
                times.append(seconds(start))
                daemon.stop()
    return times[0], np.median(times[1:])
