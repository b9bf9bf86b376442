"""Opens FITS files for reading, and turns what can go wrong into errors that name the file."""

import errno
import re
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from paco_stream.errors import IncompleteFileError, InputError, UnavailableError
from paco_stream.ingest.unpacking import LARGEST_UNPACKED, MOST_PLANES, check_shape, whole_fits
from paco_stream.values import Doubles

_FITS_NAME = re.compile(r"[^.].*\.(fits?|fts)(\.gz|\.fz|\.z)?", re.IGNORECASE | re.DOTALL)


def is_fits_name(name: str) -> bool:
    """Hidden names are left out: that is where copying tools keep a file until it is whole."""
    return _FITS_NAME.fullmatch(name) is not None


@contextmanager
def open_fits(path: Path) -> Iterator[Any]:
    """Raises IncompleteFileError if the file ends early, and InputError for any other fault, also in the block."""
    try:
        with path.open("rb") as stream, warnings.catch_warnings():
            # Real headers break the standard in harmless ways.
            warnings.simplefilter("ignore")
            # NIRC2 writes junk after its data, which astropy takes for a header with no end.
            with fits.open(whole_fits(stream), memmap=False, lazy_load_hdus=False, ignore_missing_end=True) as hdus:
                yield hdus
    except InputError as error:
        raise type(error)(f"{path.name}: {error}") from None
    except EOFError:
        raise IncompleteFileError(f"{path.name}: it is truncated") from None
    except (OSError, ValueError, TypeError, KeyError, IndexError, zlib.error, fits.VerifyError) as error:
        raise _kind_for(error)(f"{path}: cannot be read: {getattr(error, 'strerror', None) or error}") from None


def image_of(hdus: Any, *, but: str = "") -> Any:
    """The first HDU that holds an image, other than the one so named."""
    for hdu in hdus:
        if getattr(hdu, "is_image", False) and hdu.shape and hdu.name != but.upper():
            return hdu
    raise IncompleteFileError("it holds no image")


def read_image(path: Path) -> Doubles:
    with open_fits(path) as hdus:
        check_shape((image := image_of(hdus)).shape, LARGEST_UNPACKED // 8)
        return np.asarray(image.data, float)


def numbers_in(hdu: Any) -> Doubles:
    """The list of numbers in an image, or in a table's only column or the one named after the table."""
    check_shape((1, *getattr(hdu, "shape", ()), 1, 1), MOST_PLANES)
    values = hdu.data
    if not hdu.is_image:
        values = values[hdu.name if len(hdu.columns) > 1 else hdu.columns[0].name]
    if np.squeeze(values).ndim > 1:
        raise InputError(f"the angles have shape {values.shape}, and must be a single list")
    return np.asarray(values, float).ravel()


def read_angles(path: Path) -> Doubles:
    """From FITS, or from text with one number a line, below any headings, and # for comments."""
    if is_fits_name(path.name):
        with open_fits(path) as hdus:
            return numbers_in(next((hdu for hdu in hdus if hdu.size), None) or image_of(hdus))
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except (OSError, ValueError) as error:
        raise _kind_for(error)(f"{path}: cannot be read as text in UTF-8: {error}") from None
    angles: list[float] = []
    for number, line in enumerate(lines, 1):
        cell = line.partition("#")[0].strip(' \t\xa0,;"').replace("−", "-")
        try:
            angles += [float(cell)] if cell else []
        except ValueError:
            if angles or not cell[0].isalpha():
                fault = f"{cell[:40]!r} is not one angle: give one a line, with a decimal point"
                raise InputError(f"{path}, line {number}: {fault}") from None
    return np.array(angles)


def _kind_for(error: Exception) -> type[InputError]:
    """A folder that has gone, or a right that is missing, may come back."""
    return UnavailableError if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL) else InputError
