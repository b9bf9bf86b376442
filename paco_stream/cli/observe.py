"""Commands that run the daemon."""

import contextlib
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from paco_stream.cli import options
from paco_stream.cli.printing import DETECTION_COLUMNS, print_table


def watch(
    folder: Annotated[Path, Argument(metavar="DIR", help="Where the FITS files arrive.")],
    config: options.ConfigFile = None,
    data_dir: options.DataDir = None,
    psf: options.Psf = None,
    psf_scale: options.PsfScale = None,
    center: options.Center = None,
    pixel_scale_mas: options.PixelScale = None,
    angle_offset_deg: options.AngleOffset = None,
    calibration_dir: options.CalibrationDir = None,
    outer_radius_mas: options.OuterRadius = None,
    exclude: options.Exclude = None,
) -> None:
    """Watch a folder: publish live maps, and record detections when each sequence ends."""
    settings = options.configure(
        config,
        data_dir,
        psf=psf,
        psf_scale=psf_scale,
        center=center,
        pixel_scale_mas=pixel_scale_mas,
        angle_offset_deg=angle_offset_deg,
        calibration_dir=calibration_dir,
        outer_radius_mas=outer_radius_mas,
        exclude=exclude,
    )
    from paco_stream.daemon.service import run_as_service

    run_as_service(folder, settings)


def demo(
    config: options.ConfigFile = None,
    output: Annotated[Path, Option(help="Each run gets a new folder in here.")] = Path("paco-demo"),
    interval: options.Interval = 0.7,
) -> None:
    """Observe a simulated star through the real daemon and the dashboard, until the verdict says to stop."""
    from paco_stream.store.queries import find_detections
    from paco_stream.workflows.demo import PLANET, Demo

    print(f"Planet: {PLANET.separation_mas:g} mas, PA {PLANET.position_angle_deg:g}°, contrast {PLANET.contrast:g}.")
    with Demo(options.configure(config), output) as running:
        print(f"Dashboard: {running.address}")
        print("Starting the daemon. The first run compiles its kernels, which takes some seconds.", flush=True)
        candidates = ""
        for message in running.observe(interval):
            data = message.data
            if message.topic == "detections":
                candidates = "".join(f" | candidate {each['id']}: S/N {each['snr']:.1f}" for each in data["detections"])
            elif message.topic == "verdict":
                print(f"{data['n_frames']:3d} {data['rotation_deg']:4.1f}°  {data['reason']}{candidates}", flush=True)
        print("\nFinal detections in the database:")
        print_table(DETECTION_COLUMNS, find_detections(running.config).rows, "none")
        print(f"\nAsk again with: paco-stream query detections --data-dir {running.config.data_dir}")
        if sys.stdin.isatty() and sys.stdout.isatty():
            with contextlib.suppress(KeyboardInterrupt, EOFError):
                input(f"The dashboard is still at {running.address}. Press Enter to stop it. ")
