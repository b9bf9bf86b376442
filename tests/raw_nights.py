"""Raw nights with real headers, made without the product, and their frames as a perfect reduction would have them."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import takewhile
from pathlib import Path

import numpy as np
from astropy.io import fits
from scipy import ndimage

from paco_stream import Paco
from tests.literal import on_detector
from tests.scenes import REAL_DATA, airy

SPECKLE_REACH = 100


def real(name):
    return Path(REAL_DATA, name)


@cache
def _cards(name):
    text = real(name).read_bytes().decode("ascii", "replace")
    text = (
        text if name.endswith(".fits") else "".join(line.ljust(-(-len(line) // 80) * 80) for line in text.splitlines())
    )
    cards = (text[first : first + 80] for first in range(0, len(text), 80))
    return "".join(takewhile(lambda card: card.strip() != "END", cards))


def real_header(name, **cards):
    """Underscores in a key stand for spaces after ESO, and otherwise for hyphens."""
    header = fits.Header.fromstring(_cards(name))
    for key in ("CRPIX1", "CRPIX2", "BSCALE", "BZERO"):
        header.remove(key, ignore_missing=True)
    for key, value in cards.items():
        header[f"HIERARCH {key.replace('_', ' ')}" if key.startswith("ESO") else key.replace("_", "-")] = (value, "")
    return header


def iso(time):
    return time.replace(tzinfo=None).isoformat(timespec="milliseconds")


def parallactic_deg(hour_angle_deg, dec_deg, latitude_deg):
    hours, dec, latitude = np.radians(hour_angle_deg), np.radians(dec_deg), np.radians(latitude_deg)
    return np.degrees(np.arctan2(np.sin(hours), np.tan(latitude) * np.cos(dec) - np.sin(dec) * np.cos(hours)))


class Optics:
    """Light as a function of the true offset from the star, so that no image is ever moved by interpolation."""

    def __init__(self, psf, resolution, seed, hole=True, level=3e-4):
        self.psf, self._resolution, self._hole, self._level = psf, resolution, hole, level
        self._spline = ndimage.spline_filter(np.pad(psf, 8), 5)
        self._random, self._across = np.random.default_rng(seed), np.linspace(-0.5, 0.5, 72)
        self._pupil = np.hypot(*np.meshgrid(self._across, self._across)) <= 0.5
        self._static, self._drifting, self._seeing = self._screen(), self._screen(), 0.0
        self._quick = self._screen()

    def advance(self):
        self._drifting = 0.96 * self._drifting + 0.28 * self._screen()
        self._quick, self._seeing = self._screen(), 0.8 * self._seeing + 0.06 * self._random.normal()

    def halo(self, us, vs):
        radius = np.hypot(us, vs[:, None])
        left, right = (np.exp(2j * np.pi * np.outer(at / self._resolution, self._across)) for at in (vs, us))
        lasting, quick = (
            np.abs(left @ (screen * self._pupil) @ right.T) ** 2 / self._pupil.sum()
            for screen in (self._static + 0.15 * self._drifting, self._quick)
        )
        profile = self._level / (1 + (radius / (4 * self._resolution)) ** 2.5) * np.exp(-((radius / 80) ** 6))
        hole = 1 / (1 + np.exp(4 * (2 - radius / self._resolution))) if self._hole else 1
        return self.psf.max() * profile * hole * (lasting + 0.02 * quick + np.exp(self._seeing))

    def point(self, us, vs):
        middle = len(self._spline) // 2
        image, rows, columns = np.zeros((len(vs), len(us))), np.abs(vs) < middle - 4, np.abs(us) < middle - 4
        at = np.meshgrid(vs[rows] + middle, us[columns] + middle, indexing="ij")
        image[np.ix_(rows, columns)] = ndimage.map_coordinates(self._spline, at, order=5, prefilter=False)
        return image

    def image(self, shape, star, sources=(), stretch=1.0, halo=True):
        """`sources` are (dx, dy, flux), as true offsets."""
        us, vs = np.arange(shape[1]) - star[0], (np.arange(shape[0]) - star[1]) * stretch
        image, rows, columns = np.zeros(shape), np.abs(vs) < SPECKLE_REACH, np.abs(us) < SPECKLE_REACH
        if halo:
            image[np.ix_(rows, columns)] = self.halo(us[columns], vs[rows])
        for dx, dy, flux in sources:
            rows, columns = np.abs(vs - dy) < 40, np.abs(us - dx) < 40
            image[np.ix_(rows, columns)] += flux * self.point(us[columns] - dx, vs[rows] - dy)
        return image

    def _screen(self):
        """Mostly errors of phase, which put speckles in pairs."""
        return (self._random.normal(size=self._pupil.shape) + 0.4j * self._random.normal(size=self._pupil.shape)) / 1.08


@dataclass
class Detector:
    flat: np.ndarray
    bad: np.ndarray
    read_noise: float
    seed: int
    ceiling: float = np.inf

    def __post_init__(self):
        self._random = np.random.default_rng(self.seed)
        self._bias = self._random.normal(20, 2 * self.read_noise, self.flat.shape).astype(np.float32)
        kind = self._random.integers(3, size=self.bad.sum())
        self._dead, self._hot = kind == 0, 10 ** self._random.uniform(2.5, 4.3, len(kind))
        self._flicker = np.where(kind == 2, 0.3, 0.01)

    def noisy(self, light, averaged=1):
        deviation = np.sqrt((light.clip(0) + self.read_noise**2) / averaged)
        return light + deviation * self._random.standard_normal(light.shape, np.float32)

    def read(self, light, averaged=1):
        raw = np.float32(self.noisy(light * self.flat.clip(0), averaged) + self._bias)
        hot = raw[self.bad] + self._hot * (1 + self._flicker * self._random.normal(size=len(self._hot)))
        raw[self.bad] = np.where(self._dead, 0, hot)
        raw[tuple(self._random.integers(raw.shape, size=(8, 2)).T)] += 3000
        return np.minimum(raw, np.float32(self.ceiling))


def made_up_detector(shape, read_noise, seed, **options):
    random = np.random.default_rng(seed)
    flat = 1 + 0.03 * random.normal(size=shape) + 0.05 * np.sin(np.arange(shape[1]) / 40)
    return Detector(np.float32(flat), random.random(shape) < 0.01, read_noise, seed, **options)


def tracks(companions, angles_deg, channel=0):
    """The sources of one exposure, which passes through these angles. A companion is (px, PA, contrasts...)."""
    return [
        (
            *on_detector(-radius * np.sin(np.radians(pa)), radius * np.cos(np.radians(pa)), angle, (0, 0)),
            fluxes[channel] / len(angles_deg),
        )
        for radius, pa, *fluxes in companions
        for angle in angles_deg
    ]


@dataclass
class Night:
    files: list = field(default_factory=list)
    perfect: dict = field(default_factory=dict)
    """A `Paco` for each channel."""
    stars: list = field(default_factory=list)
    """The star's true place in each science frame, in the first channel."""

    def add(self, name, planes, header):
        self.files.append((name, fits.PrimaryHDU(np.array(planes), header)))

    def add_perfect(self, channel, psf, frame, angles_deg):
        center = (len(frame) // 2,) * 2
        paco = self.perfect.setdefault(channel, Paco(psf, center))
        paco.add(frame, np.mean(angles_deg), np.ptp(angles_deg) * len(angles_deg) / max(len(angles_deg) - 1, 1))

    def depth_lost(self, channel, separation_px, achievable):
        """In magnitudes, from 2 FWHM out, against the perfect reduction."""
        paco = self.perfect[channel]
        ideal = paco.without_sources().contrast()
        lost = 2.5 * np.log10(
            np.interp(ideal.separation_px, separation_px, np.array(achievable, float)) / ideal.achievable
        )
        return np.nanmedian(lost[ideal.separation_px >= 2 * paco.fwhm])


IRDIS_STARS = np.array([(483.7, 523.4), (484.9, 511.2)])
IRDIS_ND = {"OPEN": (1, 1), "ND_1.0": (0.1163, 0.1397), "ND_2.0": (0.01226, 0.01789)}
IRDIS_COMPANIONS = [(30, 70, 1.2e-4, 1.2e-4), (62, 200, 4e-5, 0), (85, 310, 0, 3e-5), (300, 20, 5e-5, 5e-5)]


def irdis_night(companions=IRDIS_COMPANIONS, files=8, waffle_science=False, seed=0, flats=False):
    """Any flats, then flux, centre, science, centre, flux, sky. The science is dithered, and the star drifts."""
    night, psfs, dit = Night(), fits.getdata(real("irdis/flux_psf.fits"))[:, 0].astype(float), 32.0
    stars = [psf * dit / 4 / passed for psf, passed in zip(psfs, IRDIS_ND["ND_1.0"], strict=True)]
    optics = [
        Optics(star, resolution, seed, level=1e-3) for star, resolution in zip(stars, (3.353, 3.509), strict=True)
    ]
    bad = fits.getdata(real("irdis/good_pixels.fits.gz")) == 0
    detector = Detector(fits.getdata(real("irdis/flat_H.fits.gz")).astype(np.float32), bad, 5.0, seed)
    # The real header's own clock: this time goes with its sidereal time.
    reference, hour_angle = datetime(2018, 4, 18, 9, 48, 22, tzinfo=UTC), (67955.044 + 1.06) / 240 - 280.75441
    began = reference - timedelta(minutes=38)

    def angles(start, index):
        seconds = (start - reference).total_seconds() + 0.1 + index * (dit + 1) + dit * (np.arange(5) + 0.5) / 5
        return parallactic_deg(hour_angle + seconds * 0.00417807, -35.40743, -24.6268) + 135.99 - 1.75

    def write(kind, minutes, count, exposure=dit, nd="OPEN", dither=(0, 0)):
        start, planes = began + timedelta(minutes=minutes), []
        places = IRDIS_STARS + dither + np.array([0.8, -0.6]) * minutes / 60
        is_science = kind == "OBJECT" or (waffle_science and kind == "OBJECT,CENTER")
        for index in range(count):
            halves = []
            for channel, (light, place) in enumerate(zip(optics, places, strict=True)):
                light.advance()
                sources = tracks(companions, angles(start, index), channel) if is_science else []
                if kind == "OBJECT,CENTER":
                    reach = 13.72 * (3.353, 3.509)[channel] / np.sqrt(2)
                    sources += [(x * reach, y * reach, 2e-3) for x in (-1, 1) for y in (-1, 1)]
                if kind == "OBJECT,FLUX":
                    place, sources = place + np.array([28.3, -27.6]), [(0, 0, 1)]
                image = light.image((1024, 1024), place, sources, 1.0062, halo=kind in ("OBJECT", "OBJECT,CENTER"))
                halves.append((image * IRDIS_ND[nd][channel] + (8000 if kind == "FLAT,LAMP" else 30)) * exposure / dit)
                if is_science:
                    ideal = light.image((221, 221), (110, 110), tracks(companions, angles(start, index), channel))
                    frame = detector.noisy(ideal + 30) - 30
                    night.add_perfect(("H2", "H3")[channel], light.psf, frame, angles(start, index))
            night.stars += [places[0]] * is_science
            planes.append(detector.read(np.float32(np.hstack(halves))))
        header = real_header(
            "irdis/flux_header.txt" if kind == "OBJECT,FLUX" else "irdis/science_header.txt",
            DATE_OBS=iso(start),
            ESO_DET_FRAM_UTC=iso(start + timedelta(seconds=count * (exposure + 1))),
            ESO_DPR_TYPE=kind,
            ESO_DET_NDIT=count,
            ESO_DET_SEQ1_DIT=exposure,
            ESO_INS4_FILT2_NAME=nd,
            ESO_INS1_PAC_X=18.0 * dither[0],
            ESO_INS1_PAC_Y=18.0 * dither[1],
        )
        night.add(f"SPHER.{iso(start)}.fits", planes, header)

    for number, exposure in enumerate((2.0, 128.0) if flats else ()):
        write("FLAT,LAMP", -600 + 15 * number, 4, exposure)
    write("OBJECT,FLUX", -5, 3, 4.0, "ND_1.0")
    if not waffle_science:
        write("OBJECT,CENTER", -2, 1)
    for number in range(files):
        write(
            "OBJECT,CENTER" if waffle_science else "OBJECT",
            number * 56 / files,
            4,
            dither=(number % 3, number // 3 % 3),
        )
    if not waffle_science:
        write("OBJECT,CENTER", 57, 1)
    write("OBJECT,FLUX", 59, 3, 4.0, "ND_1.0")
    write("SKY", 61, 4)
    return night


NACO_COMPANIONS = [(22, 140, 6e-4), (70, 15, 2e-4)]


def naco_night(cubes=16, planes=24, size=200, seed=0, nod=0, flats=False):
    """Behind a vortex with skies or, if the star is nodded by `nod` pixels, saturated and with none."""
    night, dit, began = Night(), 0.2, datetime(2011, 5, 30, 23, 0, tzinfo=UTC)
    optics = Optics(2e5 * airy(3.7, 65), 3.6, seed, hole=not nod, level=3e-3)
    detector = made_up_detector((size + 2, size), 8.0, seed, ceiling=22000)
    rows, columns = np.indices(detector.flat.shape)

    def write(kind, minutes, exposure=dit, offset=(0, 0), count=planes):
        start, cube, ideal = began + timedelta(minutes=minutes), [], []
        ends = -150 + 0.9 * (minutes + np.array([0, count * (exposure + 0.02) / 60]))
        for index in range(count):
            if index % 6 == 0:
                optics.advance()
            angle = np.interp(index + 0.5, (0, count), ends)
            star = np.array([size / 2 + 3.3, size / 2 - 5.4]) + offset + np.array([-0.5, 0.7]) * minutes / 60
            core = [(0, 0, 1)] if nod or kind == "PSF" else []
            sources = [] if kind == "SKY" else core + tracks(NACO_COMPANIONS, [angle])
            sky = 3000 + 2 * minutes + 0.3 * columns + 0.002 * minutes * rows + 10 * np.sin(index)
            light = optics.image(detector.flat.shape, star, sources, halo=kind != "SKY")
            cube.append(detector.read((light + sky) * exposure / dit))
            if kind == "OBJECT":
                ideal.append((detector.noisy(optics.image((161, 161), (80, 80), sources) + 3060), angle))
                night.stars += [star] * (index % 6 == 0)
        for first in range(0, len(ideal), 6):
            frames, angles = zip(*ideal[first : first + 6], strict=True)
            night.add_perfect(
                "main", optics.psf, np.where(np.mean(frames, axis=0) < 22000, np.mean(frames, axis=0), np.nan), angles
            )
        header = real_header(
            "naco_header/cube_header.txt",
            DATE_OBS=iso(start),
            ESO_DET_EXP_UTC=iso(start + timedelta(seconds=count * (exposure + 0.02))),
            ESO_DPR_TYPE="SKY" if kind == "SKY" else "OBJECT",
            ESO_DET_NDIT=count,
            ESO_DET_DIT=exposure,
            ESO_ADA_POSANG=(ends[0] + 180) % 360 - 180,
            ESO_ADA_POSANG_END=(ends[1] + 180) % 360 - 180,
            ESO_INS_OPTI1_NAME="FLM_27" if nod else "AGPM",
            ESO_INS_OPTI3_NAME="Full",
            ESO_SEQ_CUMOFFSETX=float(offset[0]),
            ESO_SEQ_CUMOFFSETY=float(offset[1]),
        )
        night.add(f"NACO.{iso(start)}.fits", [*cube, np.mean(cube, axis=0)], header)

    for number, level in enumerate((2000.0, 18000.0) if flats else ()):
        cards = {"DATE_OBS": iso(began - timedelta(hours=1 + number)), "ESO_DPR_TYPE": "FLAT,SKY"}
        night.add(
            f"flat{number}.fits",
            detector.read(np.full(rows.shape, level), 100),
            real_header("naco_header/cube_header.txt", **cards),
        )
    write("PSF", -3, 0.01, (30, 20))
    for number in range(cubes):
        if number % 6 == 0 and not nod:
            write("SKY", number * 48 / cubes - 1)
        write("OBJECT", number * 48 / cubes, offset=(nod * (-1) ** (number // 2), nod * (-1) ** (number // 4)))
    if not nod:
        write("SKY", 49)
    return night


NIRC2_COMPANIONS = [(28, 250, 4e-4), (75, 100, 1e-4)]


def nirc2_night(size=256, seed=0, fwhm=4.6, band="Kp + clear"):
    """HD1160 with PSFs and skies between its frames and 20 minutes of cloud, another star, and HD1160 again."""
    night, itime, coadds = Night(), 2.0, 15
    reference, offsets = datetime(2017, 7, 25, 14, 17, 50, 865000, tzinfo=UTC), np.array([-0.00054, -0.00047])
    optics = Optics(2e6 * airy(fwhm, 65), fwhm / 1.03, seed, level=1e-3)
    detector = made_up_detector((size, size), 12.0, seed, ceiling=18000)

    def write(kind, minutes, target="HD1160", clear=1.0):
        exposure, start = (0.01 if kind == "psf" else itime), reference + timedelta(minutes=minutes)
        seconds = 60 * minutes + np.append(0, (coadds * exposure + 2) * (np.arange(3) + 0.5) / 3)
        parang, *during = parallactic_deg(-1.74637 + seconds * 0.00417807, 4.348, 19.82525)
        angles = np.array(during) + 4.43 - 0.7 - 0.262
        optics.advance()
        star = np.array([size / 2 - 7.3, size / 2 + 4.6]) + np.array([0.6, 0.5]) * minutes / 60
        sources = {
            "science": tracks(NIRC2_COMPANIONS * (target == "HD1160"), angles),
            "psf": [(45, -38, 1)],
            "sky": [],
        }[kind]
        light = optics.image((size, size), star, sources, halo=kind == "science") * clear
        raw = detector.read((light + 300 + minutes / 2) * exposure / itime, coadds)
        if (kind, target, clear) == ("science", "HD1160", 1):
            frame = detector.noisy(optics.image((201, 201), (100, 100), sources) + 300, coadds)
            night.add_perfect("main", optics.psf, frame, angles)
            night.stars.append(star)
        ra_offset, dec_offset = offsets * {"science": 0, "psf": 0.25, "sky": 5}[kind]
        header = real_header(
            "nirc2/raw_frame.fits",
            EXPSTART=iso(start)[11:],
            EXPSTOP=iso(start + timedelta(seconds=coadds * exposure + 2))[11:],
            ITIME=exposure,
            COADDS=coadds,
            ROTMODE="vertical angle",
            ROTPOSN=4.43,
            PARANG=parang,
            TARGNAME=target,
            SLITNAME="corona200",
            FILTER=band,
            CENWAVE=fwhm / 2.17,
            RAOFF=ra_offset,
            DECOFF=dec_offset,
        )
        night.add(f"n{len(night.files):04d}.fits", np.rint(raw * coadds).astype(np.int32), header)

    for minute in range(-30, 55):
        if minute % 12 == 6 and not -8 <= minute < 12 and not 26 <= minute < 34:
            for step, kind in enumerate(["psf", "sky", "sky"]):
                write(kind, minute + (step - 0.5) / 3)
        else:
            write("science", minute, "HD 2" if 26 <= minute < 34 else "HD1160", 0.03 if -8 <= minute < 12 else 1.0)
    return night
