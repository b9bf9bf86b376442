"""A real PostgreSQL server, and made-up results to store in it."""

import os
import shutil
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import numpy as np
import psycopg
import pytest

from paco_stream.records import Curve, Detection, Flux, FrameReport, Reduction, SequenceInfo
from paco_stream.sky import modified_julian_date
from paco_stream.store import database
from paco_stream.store.writer import store_reduction
from tests.daemons import free_ports

PASSWORD = "s3cret-w0rd"


@contextmanager
def postgres_server():
    initdb = shutil.which("initdb") or max(map(str, Path("/usr/lib/postgresql").glob("*/bin/initdb")), default=None)
    if initdb is None:
        pytest.skip("PostgreSQL's initdb is neither on the PATH nor where Debian puts it")
    # The server refuses to run as root.
    user, (port,) = "postgres" if os.geteuid() == 0 else None, free_ports(1)
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def call(program, *arguments):
            subprocess.run(
                [Path(initdb).with_name(program), "-D", "data", *arguments],
                cwd=folder,
                user=user,
                check=True,
                capture_output=True,
            )

        Path(folder, "password").write_text(PASSWORD)
        call(
            "initdb",
            "-U",
            "paco",
            "--auth",
            "scram-sha-256",
            "--pwfile",
            "password",
            "--no-sync",
            "-E",
            "UTF8",
            "--no-locale",
        )
        call("pg_ctl", "start", "-w", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k {folder} -F")
        try:
            yield f"postgresql://paco:{PASSWORD}@127.0.0.1:{port}"
        finally:
            call("pg_ctl", "stop", "-m", "immediate")


def new_database(server):
    name = f"paco_{uuid.uuid4().hex}"
    with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{server}/{name}"


def detection(separation_mas, position_angle_deg, contrast=1e-5, snr=10.0, channels=("main",), error_mas=1.0):
    def flux(channel, share):
        errors = {
            "contrast_err": 0.1 * contrast,
            "delta_mag_err": 0.1,
            "contrast_x_correlation": 0,
            "contrast_y_correlation": 0,
        }
        return Flux(
            channel=channel,
            snr=share * snr,
            contrast=share * contrast,
            delta_mag=-2.5 * np.log10(share * contrast),
            **errors,
        )

    fluxes, angle = (
        [flux(channel, 1 / number) for number, channel in enumerate(channels, 1)],
        np.radians(position_angle_deg),
    )
    return Detection(
        **dict(fluxes[0]),
        id=1,
        x=100 - separation_mas / 10 * np.sin(angle),
        y=100 + separation_mas / 10 * np.cos(angle),
        separation_px=separation_mas / 10,
        separation_mas=separation_mas,
        position_angle_deg=position_angle_deg,
        search="paco",
        false_alarm_probability=0,
        x_err=error_mas / 10,
        y_err=error_mas / 10,
        separation_err_mas=error_mas,
        position_angle_err_deg=np.degrees(error_mas / separation_mas),
        x_y_correlation=0,
        separation_angle_correlation=0.2,
        fluxes=fluxes,
    )


def reduction(target, night, detections=(), depth=1e-3, channels=("main",), errors=(None, None, None), **setup):
    """Its limit is `depth` over the separation in pixels, which are 10 mas."""
    night = date.fromisoformat(night)
    start, key = datetime(night.year, night.month, night.day, tzinfo=UTC) + timedelta(hours=27), f"{night}_{target}"
    fields = {"instrument": "generic", "filter": "H", "ra_deg": 86.82, "dec_deg": -51.07, "pixel_scale_mas": 10} | setup
    info = SequenceInfo(
        sequence_id=key,
        target=target,
        night=night,
        channels=channels,
        exposure_s=10,
        shape=(201, 201),
        center=(100, 100),
        latitude_deg=-24.6,
        longitude_deg=-70.4,
        **fields,
    )
    pixels = np.arange(1.0, 96)
    limits = np.where(pixels >= 5, depth / pixels, np.nan).tolist()
    curve = Curve(
        separation_px=pixels.tolist(),
        separation_mas=(10 * pixels).tolist(),
        **dict.fromkeys(("achievable", "best", "worst", "oracle"), limits),
        threshold=5,
        probability=0.5,
        corrected=False,
        reason=None,
    )
    return Reduction(
        sequence=info,
        version="0",
        settings={},
        frames=[
            FrameReport(
                sequence_id=key, file="a.fits", plane=plane, accepted=plane > 0, reason=None if plane else "clouds"
            )
            for plane in range(3)
        ],
        n_frames=2,
        rotation_deg=30,
        start_time=start,
        end_time=start,
        mjd=modified_julian_date(start),
        fwhm_px=4,
        patch_radius=4,
        model_psf=False,
        **dict(zip(("center_error_mas", "pixel_scale_error_mas", "true_north_error_deg"), errors, strict=True)),
        curves=dict.fromkeys(channels, curve),
        detections=list(detections),
    )


def store(config, *reductions):
    with database.writing(config) as engine:
        for each in reductions:
            store_reduction(engine, each)
