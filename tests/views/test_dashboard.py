"""In a real Chromium. How quickly the page does these things is for `benchmarks/dashboard.py`."""

import json
import time
import urllib.error
import urllib.request

import numpy as np
import pytest

from paco_stream.simulate.observation import Companion, Observation
from tests.browsers import brightness_at, dashboard, layout_faults, model, screen_position, visit, wait_for
from tests.daemons import run
from tests.views.stand_in import StandIn

TARGET = "<script>alert(1)</script>[bold]"
NIGHT = Observation(
    target=TARGET, n_frames=60, exposure_s=45, start_minutes=-25, companions=(Companion(450, 60, 2e-4),)
)
GOAL = "[goal]\nseparation_mas = 350\ndelta_mag = 12.3"


def test_a_night_from_before_its_daemon_to_the_morning_after(daemon, browser):
    files = list(NIGHT.files())
    with dashboard("--daemon", daemon.publish, cwd=daemon.folder) as address, visit(browser, address) as page:

        def title_becomes(text):
            page.locator("#title", has_text=text).wait_for()
            return page.inner_text("#reason")

        def seen():
            return (
                model(page, "map_image", "data.image[0]?.join()"),
                model(page, "curve_now")["y"],
                page.inner_text("#reason"),
            )

        assert daemon.publish in title_becomes("No daemon")
        daemon.start(GOAL)
        assert f"first science frame in {daemon.raw}" in title_becomes("Waiting")
        daemon.put(files[:4])
        title_becomes("Warming up")
        for file in files[4:22]:
            daemon.put([file])
            daemon.expect("verdict", n_frames=files.index(file))
        title_becomes("Keep observing")
        page.locator("#facts dd", has_text="21").first.wait_for()
        before = wait_for(page, seen, all)
        assert page.inner_text("#facts dd >> nth=0") == TARGET and "min" in page.inner_text("#to-go")
        assert model(page, "curve_oracle")["y"] == [] and model(page, "growth_forecast")["y"]
        page.check("#oracle")
        wait_for(page, lambda: model(page, "curve_oracle")["y"])

        daemon.put(files[22:40])
        wait_for(page, seen, lambda now: all(new != old for new, old in zip(now, before, strict=True)))
        assert page.inner_text("#sources tr.provisional td >> nth=2") in ("449 mas", "450 mas", "451 mas")
        east, north = 0.45 * np.sin(np.radians(60)), 0.45 * np.cos(np.radians(60))
        (x, y), (star_x, star_y) = screen_position(page, east, north), screen_position(page, 0, 0)
        assert x < star_x and y < star_y and wait_for(page, lambda: brightness_at(page, x, y) > 200)
        page.mouse.move(x, y)
        separation, angle, snr = (
            float(part.split()[-1].rstrip("°")) for part in page.inner_text("#hover").replace(" arcsec", "").split(",")
        )
        assert (separation, angle) == (pytest.approx(0.45, abs=0.01), pytest.approx(60, abs=1.5)) and snr > 5
        assert page.evaluate("document.getElementById('preview').naturalWidth") == 128

        with (
            dashboard("--daemon", daemon.publish, cwd=daemon.folder) as late,
            visit(browser, late, (1920, 1080)) as other,
        ):
            wait_for(other, lambda: model(other, "quality_accepted", "data.x.length") == 39)
            assert model(other, "growth_measured") == model(page, "growth_measured")
            assert len(model(other, "growth_measured")["x"]) > 5 and model(other, "curve_earlier")["xs"]
            assert layout_faults(other) == layout_faults(page) == []

        page.click("#edit-goal")
        page.fill("[name=separation_mas]", "5000")
        page.click("text=Set the goal")
        page.locator("#goal-dialog .error", has_text="outside the field").wait_for()
        page.fill("[name=separation_mas]", "500")
        page.fill("[name=delta_mag]", "9")
        page.click("text=Set the goal")
        assert "500 mas" in title_becomes("Goal reached")

        daemon.process.kill()
        killed = time.monotonic()
        assert "Nothing here is live" in title_becomes("Daemon lost")
        assert page.inner_text("#facts") == "" and page.is_disabled("#ask-finish")
        assert page.evaluate("document.body.className") == "stale" and time.monotonic() - killed < 30
        daemon.process.wait()
        daemon.start(GOAL)
        page.locator("#facts dd", has_text="39").first.wait_for()
        assert page.evaluate("document.body.className") == ""

        page.click("#ask-finish")
        page.click("text=Finish the sequence")
        title_becomes("Finished")
        page.locator("#sources tr.final").wait_for()
        page.click("text=Past nights")
        page.locator("#sources tr.final").wait_for()
        assert page.inner_text("#sequences td >> nth=1") == TARGET and model(page, "curve_now")["y"]
        assert wait_for(page, lambda: brightness_at(page, *screen_position(page, east, north)) > 200)
        assert layout_faults(page) == []
        page.fill("[name=night]", "yesterday evening")
        page.keyboard.press("Enter")
        page.locator("#error", has_text="2027-01-31").wait_for()


def test_a_small_source_shows_in_a_large_map_and_an_update_keeps_the_zoom(tmp_path, browser):
    with (
        StandIn(channels=("H2", "H3")) as daemon,
        dashboard("--daemon", daemon.address, cwd=tmp_path) as address,
        visit(browser, address) as page,
    ):
        daemon.publish_maps({"combined": (700, 301), "H3": (200, 801)})
        wait_for(page, lambda: model(page, "map_image", "data.image.length"))
        wait_for(page, lambda: brightness_at(page, *screen_position(page, -1.88, -2.11)) > 200)
        spot = screen_position(page, -1.88, -2.11)
        assert model(page, "map_image", "data.image[0].shape[0]") < 400
        page.select_option("#channel", "H3")
        wait_for(page, lambda: brightness_at(page, *screen_position(page, 3.12, 2.89)) > 200)
        assert brightness_at(page, *spot) < 150

        page.select_option("#channel", "combined")
        page.mouse.move(*spot)
        while model(page, "map_x", "start") - model(page, "map_x", "end") > 1.5:
            page.mouse.wheel(0, -100)
            page.wait_for_timeout(100)
        wait_for(page, lambda: model(page, "map_image", "data.dw[0]") < 2)
        page.wait_for_timeout(500)
        zoom = model(page, "map_x", "start"), model(page, "map_y", "end")
        daemon.publish_maps({"combined": (703, 305)})
        wait_for(page, lambda: brightness_at(page, *screen_position(page, -1.91, -2.07)) > 200)
        assert (model(page, "map_x", "start"), model(page, "map_y", "end")) == zoom


def status_of(address, body=None, **headers):
    request = urllib.request.Request(
        address, body and json.dumps(body).encode(), {key.replace("_", "-"): value for key, value in headers.items()}
    )
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor).open(
            request
        ) as response:
            return response.status
    except urllib.error.HTTPError as error:
        with error:
            return error.code


def test_other_websites_can_neither_read_nor_steer(tmp_path):
    with StandIn() as daemon, dashboard("--daemon", daemon.address, cwd=tmp_path) as address:
        assert address.startswith("http://127.0.0.1:") and status_of(address) == 200
        own, finish, body = address.rstrip("/"), f"{address}api/finish", {"sequence_id": "s"}
        assert status_of(f"{address}api/live", Host="other.example") == 403
        assert status_of(finish, body, Origin="http://other.example", Content_Type="application/json") == 403
        assert status_of(finish, body, Origin=own, Content_Type="text/plain") == status_of(finish, body) == 403
        assert status_of(finish, {"sequence_id": "an older one"}, Origin=own, Content_Type="application/json") == 200
        assert daemon.commands == []
        deadline = time.monotonic() + 30
        while not daemon.commands and time.monotonic() < deadline:
            assert status_of(finish, body, Origin=own, Content_Type="application/json") == 200
        assert [command.command for command in daemon.commands] == ["finish"]


def test_any_other_address_needs_the_token(tmp_path):
    with dashboard("--host", "0.0.0.0", "--daemon", f"ipc://{tmp_path}/none", cwd=tmp_path) as printed:
        port, _, token = printed.rpartition(":")[2].partition("/?token=")
        address = f"http://127.0.0.1:{port}/"
        assert len(token) >= 16
        assert [status_of(address + path) for path in ("", "nights", "api/live", "api/sequences", "?token=wrong")] == [
            403
        ] * 5
        assert status_of(f"{address}?token={token}") == 200
    (tmp_path / "weak.toml").write_text('[dashboard]\ntoken = "1234"')
    assert "at least 16" in run("dashboard", "--config", "weak.toml", cwd=tmp_path, code=1)
