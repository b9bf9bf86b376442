"""Checks that a FITS stream is whole and within the limits before astropy reads it, and unpacks it if need be."""

import contextlib
import gzip
import io
import math
import shutil
from typing import IO, Any

import ncompress
from astropy.io import fits

from paco_stream.errors import IncompleteFileError, InputError

LARGEST_SIDE, MOST_PLANES, MOST_PIXELS = 4096, 100_000, 1 << 33
LARGEST_UNPACKED = 4 << 30
_MOST_HDUS, _LONGEST_HEADER, _MOST_JUNK = 200, 1 << 20, 1 << 22
_BLOCK, _CARD = 2880, 80
_SIGNATURE = b"SIMPLE"


def check_shape(shape: tuple[int, ...], most_pixels: int = MOST_PIXELS) -> None:
    if max(shape[-2:]) > LARGEST_SIDE:
        raise InputError(f"its frames have shape {shape[-2:]}, beyond the limit of {LARGEST_SIDE} pixels a side")
    if math.prod(shape[:-2]) > MOST_PLANES or math.prod(shape) > most_pixels:
        raise InputError(
            f"its data has shape {shape}, beyond the limit of {MOST_PLANES:,} planes or {most_pixels:,} pixels"
        )


def whole_fits(stream: IO[bytes]) -> IO[bytes]:
    """Raises IncompleteFileError if it ends early, and InputError if it is no FITS or beyond a limit."""
    start = stream.read(2)
    stream.seek(0)
    if start in (b"\x1f\x8b", b"\x1f\x9d"):
        packed, stream = stream, _Unpacked()
        with contextlib.suppress(_EnoughError):
            if start == b"\x1f\x8b":
                shutil.copyfileobj(gzip.GzipFile(fileobj=packed), stream)
            else:
                # astropy's own reader of .Z files is 25 times slower.
                ncompress.decompress(packed, stream)
    needed, size = _declared_size(stream), stream.seek(0, io.SEEK_END)
    if needed == 0:
        raise IncompleteFileError("it is truncated, or its header is corrupt")
    if size < needed:
        raise IncompleteFileError(f"it is truncated: it has {size} of {needed} bytes")
    if size > needed + 2 * _MOST_JUNK:
        raise InputError(f"it has {size - needed} bytes after its data that belong to no extension")
    stream.seek(0)
    return stream


class _EnoughError(Exception):
    """All that the headers declare has been unpacked."""


class _Unpacked(io.BytesIO):
    """Takes no more than the headers so far call for, so that a small file cannot fill the memory."""

    _allowed = 1 << 16

    def write(self, data: Any) -> int:
        written = super().write(data)
        if (size := self.tell()) > self._allowed:
            if (needed := _declared_size(self)) > LARGEST_UNPACKED:
                raise InputError(
                    f"unpacked it has {needed / 2**30:.1f} GiB, beyond the limit of {LARGEST_UNPACKED >> 30}"
                )
            self._allowed = needed + _MOST_JUNK
            if self.seek(size) > self._allowed:
                raise _EnoughError
        return written


def _declared_size(stream: IO[bytes]) -> int:
    """Up to the end of the data of the last whole header. Some writers leave out the padding after it."""
    stream.seek(0)
    if not _SIGNATURE.startswith(stream.read(len(_SIGNATURE))):
        raise InputError("it is not a FITS file")
    place = needed = 0
    for _ in range(_MOST_HDUS):
        stream.seek(place)
        if (text := _header_text(stream)) is None:
            return needed
        # The cards that give the size come first, and the others may be many, and broken.
        header = fits.Header.fromstring(text[:_BLOCK].decode("ascii", "replace"))
        shape = tuple(header[f"NAXIS{axis}"] for axis in range(header["NAXIS"], 0, -1))
        if not all(isinstance(size, int) and size >= 0 for size in shape):
            raise InputError(f"its header gives the shape {shape}")
        if header.get("XTENSION", "IMAGE") == "IMAGE" and sum(size > 1 for size in shape) > 1:
            check_shape(shape)
        needed = place + len(text) + header.data_size
        place = -(-needed // _BLOCK) * _BLOCK
    raise InputError(f"it has more than the limit of {_MOST_HDUS} extensions")


def _header_text(stream: IO[bytes]) -> bytes | None:
    blocks = [stream.read(_BLOCK)]
    while blocks[0].startswith((_SIGNATURE, b"XTENSION")) and len(blocks[-1]) == _BLOCK:
        if any(blocks[-1].startswith((b"END ", b"END\0"), card) for card in range(0, _BLOCK, _CARD)):
            return b"".join(blocks)
        if len(blocks) * _BLOCK > _LONGEST_HEADER:
            raise InputError(f"its header has no END within the limit of {_LONGEST_HEADER >> 20} MiB")
        blocks.append(stream.read(_BLOCK))
    return None
