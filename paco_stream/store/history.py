"""Links the detections around one star from night to night, and asks whether they move as a background star would."""

import math
from dataclasses import dataclass, field

import erfa
import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import chdtrc

from paco_stream.config import Config
from paco_stream.errors import InputError
from paco_stream.store.filters import Filters
from paco_stream.store.queries import Row, Rows, find_detections, find_sequences
from paco_stream.values import Doubles

_DAYS_A_YEAR = 365.25
_FASTEST_ORBIT_MAS_PER_YEAR = 150
_REFUTED = 0.0027  # 3σ
_SYSTEMATICS = ("center_error_mas", "pixel_scale_error_mas", "true_north_error_deg")


@dataclass(frozen=True)
class StarMotion:
    pm_ra_mas_per_year: float
    """Multiplied by cos(Dec), as catalogues give it."""
    pm_dec_mas_per_year: float
    parallax_mas: float = 0.0


@dataclass(frozen=True)
class Comparison:
    """Each model has a free starting place."""

    source: int
    background_chi2: float
    comoving_chi2: float
    freedom: int

    @property
    def conclusion(self) -> str:
        as_background, as_comoving = chdtrc(self.freedom, [self.background_chi2, self.comoving_chi2]) > _REFUTED
        if as_background:
            return "undecided" if as_comoving else "background"
        return "comoving" if as_comoving else "neither: orbital motion, or a background star with a motion of its own"


@dataclass
class History:
    """`detections` gain `source`, and the total errors. `missing_errors` names the systematic ones that are unknown."""

    detections: Rows
    comparisons: list[Comparison] = field(default_factory=list)
    missing_errors: list[str] = field(default_factory=list)

    def for_orbitize(self, source: int | None = None) -> Rows:
        """One source, or else all but those marked as background. Artefacts are left out."""
        rows = [row for row in self.detections.rows if row["mark"] != "artefact" and row["separation_total_err_mas"]]
        background = {row["source"] for row in rows if row["mark"] == "background"}
        rows = [row for row in rows if (row["source"] == source if source else row["source"] not in background)]
        # orbitize! counts its bodies from 1, with no gaps.
        numbers = {each: number for number, each in enumerate(sorted({row["source"] for row in rows}), 1)}
        keys = {
            "epoch": "mjd",
            "sep": "separation_mas",
            "sep_err": "separation_total_err_mas",
            "pa": "position_angle_deg",
        }
        keys |= {
            "pa_err": "position_angle_total_err_deg",
            "seppa_corr": "total_correlation",
            "instrument": "instrument",
        }
        columns = {"epoch": float, "object": int} | {name: self.detections.columns[key] for name, key in keys.items()}
        return Rows(
            columns,
            [{name: row[keys[name]] if name in keys else numbers[row["source"]] for name in columns} for row in rows],
        )


def history_of(config: Config, filters: Filters, motion: StarMotion | None = None) -> History:
    """Only detections with a date and a pixel scale can be linked."""
    found = find_detections(config, filters)
    rows = sorted(
        (row | _total_errors(row) for row in found.rows if row["mjd"] and row["separation_mas"]),
        key=lambda row: row["mjd"],
    )
    drift = np.zeros((len(rows), 2))
    if motion and rows:
        located = [row for row in find_sequences(config, filters).rows if None not in (row["ra_deg"], row["dec_deg"])]
        if motion.parallax_mas and not located:
            raise InputError("the parallax needs the star's coordinates, and none of its sequences has them")
        ra, dec = (located[-1]["ra_deg"], located[-1]["dec_deg"]) if located else (0, 0)
        drift = _background_drift(np.array([row["mjd"] for row in rows]), ra, dec, motion)
    sources = _link(rows, drift)
    for number, members in enumerate(sources, 1):
        for index in members:
            rows[index]["source"] = number
    usable = [
        [n for n in members if rows[n]["mark"] != "artefact" and rows[n]["separation_total_err_mas"]]
        for members in sources
    ]
    totals = dict.fromkeys(("separation_total_err_mas", "position_angle_total_err_deg", "total_correlation"), float)
    return History(
        Rows({"source": int} | found.columns | totals, sorted(rows, key=lambda row: row["source"])),
        [
            _compare(number, [rows[n] for n in each], drift[each])
            for number, each in enumerate(usable, 1)
            if motion and each[1:]
        ],
        [name for name in _SYSTEMATICS if any(row[name] is None for row in rows)],
    )


def _total_errors(row: Row) -> Row:
    if row["separation_err_mas"] is None:
        return dict.fromkeys(("separation_total_err_mas", "position_angle_total_err_deg", "total_correlation"))
    center, scale, north = (row[name] or 0 for name in _SYSTEMATICS)
    separation = math.hypot(row["separation_err_mas"], center, row["separation_px"] * scale)
    angle = math.hypot(row["position_angle_err_deg"], north, math.degrees(center / row["separation_mas"]))
    shared = (row["separation_angle_correlation"] or 0) * row["separation_err_mas"] * row["position_angle_err_deg"]
    return {
        "separation_total_err_mas": separation,
        "position_angle_total_err_deg": angle,
        "total_correlation": shared / (separation * angle),
    }


def _place(row: Row) -> Doubles:
    """East and north of the star, in mas."""
    angle = math.radians(row["position_angle_deg"])
    return np.array([row["separation_mas"] * math.sin(angle), row["separation_mas"] * math.cos(angle)])


def _background_drift(mjds: Doubles, ra_deg: float, dec_deg: float, motion: StarMotion) -> Doubles:
    """[epoch, (east, north)]: where a distant star seems to go, as the target moves and the Earth goes round."""
    ra, dec = np.radians([ra_deg, dec_deg])
    axes = np.array([[-np.sin(ra), np.cos(ra), 0], [-np.cos(ra) * np.sin(dec), -np.sin(ra) * np.sin(dec), np.cos(dec)]])
    earth = erfa.ufunc.epv00(2400000.5, mjds)[1]["p"]
    years = (mjds - mjds[0])[:, None] / _DAYS_A_YEAR
    return np.asarray(
        motion.parallax_mas * earth @ axes.T - years * (motion.pm_ra_mas_per_year, motion.pm_dec_mas_per_year)
    )


def _link(rows: list[Row], drift: Doubles) -> list[list[int]]:
    """Matches each sequence's detections to the sources so far, as companions or as background stars."""
    sources: list[list[int]] = []
    for sequence_id in dict.fromkeys(row["sequence_id"] for row in rows):
        new = [index for index, row in enumerate(rows) if row["sequence_id"] == sequence_id]
        costs = np.array([[_mismatch(rows, drift, members, index) for members in sources] for index in new])
        # Beyond 1 there is no match, and how far beyond must not sway the others.
        pairs = dict(zip(*linear_sum_assignment(np.minimum(costs, 1)), strict=True))
        for place, index in enumerate(new):
            if place in pairs and costs[place, pairs[place]] < 1:
                sources[pairs[place]].append(index)
            else:
                sources.append([index])
    return sources


def _mismatch(rows: list[Row], drift: Doubles, members: list[int], index: int) -> float:
    last, row = rows[members[-1]], rows[index]
    step, years = _place(row) - _place(last), (row["mjd"] - last["mjd"]) / _DAYS_A_YEAR
    slack = max(each["fwhm_px"] * each["pixel_scale_mas"] for each in (row, last)) + 0.01 * row["separation_mas"]
    as_background = np.hypot(*(step - drift[index] + drift[members[-1]])) / slack
    return float(min(np.hypot(*step) / (slack + _FASTEST_ORBIT_MAS_PER_YEAR * years), as_background))


def _compare(source: int, rows: list[Row], drift: Doubles) -> Comparison:
    weights = []
    for row in rows:
        east, north = _place(row) / row["separation_mas"]
        along, across = (
            row["separation_total_err_mas"],
            math.radians(row["position_angle_total_err_deg"]) * row["separation_mas"],
        )
        axes, rho = (
            np.array([[east * along, north * across], [north * along, -east * across]]),
            row["total_correlation"],
        )
        weights.append(np.linalg.inv(axes @ [[1, rho], [rho, 1]] @ axes.T))

    def chi2(places: Doubles) -> float:
        misses = places - np.linalg.solve(np.sum(weights, axis=0), np.einsum("nij,nj->i", weights, places))
        return float(np.einsum("ni,nij,nj->", misses, weights, misses))

    places = np.array([_place(row) for row in rows])
    return Comparison(source, chi2(places - drift), chi2(places), 2 * len(rows) - 2)
