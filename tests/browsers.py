"""The dashboard in its own process, and a real Chromium to look at it."""

import io
import subprocess
from contextlib import contextmanager
from urllib.parse import urlsplit

import numpy as np
from PIL import Image

from tests.daemons import COMMAND


@contextmanager
def dashboard(*options, cwd):
    """Yields the address that it prints."""
    command = [COMMAND, "dashboard", "--port", "0", *map(str, options)]
    with subprocess.Popen(command, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.terminate()
            errors = process.communicate(timeout=20)[1]
    assert process.returncode == 0 and "Traceback" not in errors, errors


@contextmanager
def visit(browser, address, size=(1366, 768)):
    """Fails on any error in the console, and on any request to another host."""
    faults, page = [], browser.new_page(viewport=dict(zip(("width", "height"), size, strict=True)))
    page.set_default_timeout(60_000)
    page.on("console", lambda message: message.type in ("error", "warning") and faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("dialog", lambda dialog: faults.append("a script ran") or dialog.dismiss())
    page.on(
        "request",
        lambda request: urlsplit(request.url).netloc in ("", urlsplit(address).netloc) or faults.append(request.url),
    )
    try:
        page.goto(address)
        yield page
    finally:
        page.close()
    assert faults == []


def model(page, name, attribute="data"):
    return page.evaluate(f"Bokeh.documents.map((each) => each.get_model_by_name('{name}')).find(Boolean)?.{attribute}")


def wait_for(page, read, condition=bool):
    for _ in range(1200):
        if condition(value := read()):
            return value
        page.wait_for_timeout(50)
    raise AssertionError(f"still {value!r}")


def screen_position(page, east, north):
    """Of an offset from the star."""
    return page.evaluate(
        """([east, north]) => {
            const view = Bokeh.index.roots.find((each) => each.model.x_range?.name === "map_x");
            const box = view.el.getBoundingClientRect();
            return [box.left + view.frame.x_scale.compute(east), box.top + view.frame.y_scale.compute(north)];
        }""",
        [east, north],
    )


def brightness_at(page, x, y):
    """Of the brightest pixel on the screen within two of this one, from 0 to 255, blue aside."""
    shot = page.screenshot(clip={"x": round(x) - 2, "y": round(y) - 2, "width": 5, "height": 5})
    return np.array(Image.open(io.BytesIO(shot)))[..., :2].min(axis=2).max()


def layout_faults(page):
    """The parts that are cut off, or that lie on each other."""
    return page.evaluate(
        """() => {
            const name = (each) => each.id || each.textContent.trim().slice(0, 30);
            const kinds = "html, header, nav, section, h2, footer, #facts, #sources-panel .scroll";
            const parts = [...document.querySelectorAll(kinds)];
            const faults = parts.filter((each) => each.scrollWidth > each.clientWidth + 1
                || (!each.matches(".scroll") && each.scrollHeight > each.clientHeight + 2)).map(name);
            for (const view of Bokeh.index.roots.filter((each) => each.model.x_range)) {
                const own = view.el.getBoundingClientRect(), room = view.el.parentElement.getBoundingClientRect();
                if (own.width > room.width + 1 || own.height > room.height + 1) faults.push(view.model.x_range.name);
            }
            return faults;
        }"""
    )
