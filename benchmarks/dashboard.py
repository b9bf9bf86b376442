"""How soon the live views show things, in a real Chromium: python -m benchmarks.dashboard."""

import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import sync_playwright

from benchmarks.table import conclude, seconds, within
from paco_stream.simulate.observation import Companion, Observation
from tests.browsers import brightness_at, dashboard, model, screen_position, visit, wait_for
from tests.daemons import COMMAND, RunningDaemon
from tests.views.stand_in import StandIn

FRAMES = 200


def in_mid_sequence(browser, daemon):
    files = list(Observation(n_frames=FRAMES, companions=(Companion(450, 60, 2e-4),)).files())
    for first in range(0, len(files), 5):
        daemon.put(files[first : first + 5])
        daemon.expect("verdict", lambda data, first=first: data["n_frames"] >= first - 5)

    def is_complete(page):
        judged = sum(model(page, f"quality_{each}", "data.x.length") or 0 for each in ("accepted", "rejected"))
        drawn = model(page, "map_image", "data.image.length") and model(page, "growth_measured", "data.x.length > 10")
        return judged == FRAMES and drawn and page.locator("#sources tr.provisional").count()

    def open_page():
        with visit(browser, address, (1920, 1080)) as page:
            wait_for(page, lambda: is_complete(page))

    with dashboard("--daemon", daemon.publish, cwd=daemon.folder) as address:
        open_page()
        yield within(f"a page opened at frame {FRAMES} is complete", max(seconds(open_page) for _ in range(5)), 2)
        command = [COMMAND, "monitor", "--daemon", daemon.publish]
        with visit(browser, address) as page, subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as monitor:
            wait_for(page, lambda: is_complete(page))
            next(line for line in monitor.stdout if "Simulated star" in line)

            def see_the_loss():
                daemon.kill()
                page.locator("#title", has_text="Daemon lost").wait_for()
                next(line for line in monitor.stdout if "daemon lost" in line.lower())

            yield within("both views say that the daemon has died", seconds(see_the_loss), 5)
            monitor.terminate()


def large_maps(browser, folder):
    with (
        StandIn() as stand_in,
        dashboard("--daemon", stand_in.address, cwd=folder) as address,
        visit(browser, address, (1920, 1080)) as page,
    ):

        def show(offset):
            stand_in.publish_maps({"main": (512 - offset, 700)})
            wait_for(page, lambda: model(page, "map_image", "data.image.length"))
            wait_for(page, lambda: brightness_at(page, *screen_position(page, offset / 100, 1.88)) > 200)

        show(300)
        times = [seconds(lambda offset=offset: show(offset)) for offset in range(-300, 300, 60)]
    yield within("a 1024² map, from its message to the screen, at worst", max(times), 1)


if __name__ == "__main__":
    with TemporaryDirectory() as folder, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        daemon = RunningDaemon(Path(folder))
        try:
            rows = [*in_mid_sequence(browser, daemon.start()), *large_maps(browser, folder)]
        finally:
            daemon.close()
    conclude("the live views", rows)
