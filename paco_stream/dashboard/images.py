"""Maps and frames, cut down to what a browser shows of them."""

import io
from dataclasses import dataclass

import numpy as np
from PIL import Image

from paco_stream.dashboard.series import Data, Scale
from paco_stream.values import Floats, Point, brightest_in_blocks


@dataclass(frozen=True)
class SkyMap:
    snr: Floats
    center: Point
    scale: Scale

    @property
    def reach(self) -> float:
        """From the star to the furthest side."""
        (x, y), (height, width) = self.center, self.snr.shape
        return float(self.scale.of(max(x + 0.5, y + 0.5, width - 0.5 - x, height - 0.5 - y)))

    def offer(self, field: str, query: Data, version: object) -> Data:
        """Tells the page how to fetch views of it. Another `field` resets the zoom, and another `version` fetches."""
        return {"reach": self.reach, "unit": self.scale.unit, "field": field, "query": query, "version": version}

    def view(self, east: Point, north: Point, screen_px: int) -> tuple[Data, bytes]:
        """The part between these offsets from the star: where it lies, and its float32 values, with east increasing.

        It has at most `screen_px` on a side. Each value is the highest of those that it stands for.
        """
        (x, y), step, flipped = self.center, self.scale.per_px, self.snr[:, ::-1]
        origin = np.array([flipped.shape[1] - 1 - x, y])
        ends = np.sort([east, north]) / step + origin[:, None] + 0.5
        factor = int(np.clip(np.ceil(np.ptp(ends, axis=1).max() / screen_px), 1, max(flipped.shape)))
        size = np.array(flipped.shape[::-1])
        # Blocks keep their places as the view moves.
        first = (ends[:, 0].clip(0, size - 1) // factor * factor).astype(int)
        stop = np.ceil(ends[:, 1].clip(first + 1, size)).astype(int)
        image = brightest_in_blocks(flipped[first[1] : stop[1], first[0] : stop[0]], factor)
        (left, bottom), (dh, dw) = (
            ((first - 0.5 - origin) * step).tolist(),
            (np.array(image.shape) * factor * step).tolist(),
        )
        return {"x": left, "y": bottom, "dw": dw, "dh": dh, "shape": image.shape}, image.astype("<f4").tobytes()


def frame_png(pixels: Floats) -> bytes:
    """On an arcsinh scale, with row 0 at the bottom."""
    known = pixels[np.isfinite(pixels)]
    low, middle, high = np.percentile(known, [5, 75, 99.98]) if known.size else (0, 0, 0)
    softening = max(middle - low, 1e-3 * (high - low), 1e-30)
    shades = np.arcsinh((pixels - low) / softening) / max(np.arcsinh((high - low) / softening), 1e-30)
    Image.fromarray((255 * np.nan_to_num(shades[::-1]).clip(0, 1)).astype(np.uint8)).save(
        picture := io.BytesIO(), "png"
    )
    return picture.getvalue()
