"""Searches of ten years of results, on SQLite and PostgreSQL: python -m benchmarks.queries."""

from datetime import date, timedelta
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import sqlalchemy as sql

from benchmarks.table import conclude, seconds, within
from paco_stream.config import load_config, target_key
from paco_stream.store import database, queries, tables
from paco_stream.store.filters import Filters, unit_vector
from tests.daemons import run
from tests.databases import detection, new_database, postgres_server, reduction, store

SEQUENCES, DETECTIONS_EACH, FRAMES_EACH = 30_000, 10, 100
SEARCHES = {
    "detections": queries.find_detections,
    "sequences": queries.find_sequences,
    "limits": lambda config, filters, latest: queries.find_limits(config, ["500mas"], filters, latest),
    "nights": queries.find_nights,
}
# These are answered in full.
NARROW = [
    {"night": "2021-06-01"},
    {"night": "2021-06-01..2021-06-30"},
    {"night": "last"},
    {"night": "tonight"},
    {"target": "hd_1234"},
    {"cone": "86.8,-51.1,2deg"},
    {"instrument": "visitor"},
    {"filter": "brg"},
    {"min_snr": 200},
    {"min_separation": "1000mas", "max_separation": "1005mas"},
    {"max_contrast": 1.2e-7},
]
# These match up to all rows, of which the command's table shows the latest 200.
BROAD = [{}, {"instrument": "irdis"}, {"filter": "H"}, {"min_snr": 6}, {"max_separation": 900}, {"max_contrast": 1e-4}]


def fill(config):
    """One real reduction's rows, multiplied by the database itself."""
    store(config, reduction("First", "2016-12-31", [detection(400, 10)]))
    random, numbers = np.random.default_rng(0), range(2, SEQUENCES + 2)
    stars = np.column_stack([random.uniform(0, 360, 5000), np.degrees(np.arcsin(random.uniform(-1, 0.5, 5000)))])
    with database.writing(config) as engine, engine.begin() as connection:

        def add(table, changes):
            first = dict(connection.execute(table.select()).mappings().first())
            connection.execute(table.insert(), [first | each for each in changes])

        def sequence(number):
            ra, dec = stars[star := random.integers(len(stars))].tolist()
            return unit_vector(ra, dec) | {
                "sequence_id": f"s{number}",
                "target": f"HD {star}",
                "target_key": target_key(f"HD {star}"),
                "night": date(2017, 1, 1) + timedelta(days=3650 * number // SEQUENCES),
                "instrument": "visitor" if number % 307 == 0 else ("irdis", "nirc2", "naco")[number % 3],
                "filter": "BrG" if number % 311 == 0 else "HKL"[star % 3],
                "ra_deg": ra,
                "dec_deg": dec,
            }

        add(tables.sequences, map(sequence, numbers))
        add(tables.reductions, ({"reduction_id": n, "sequence_id": f"s{n}"} for n in numbers))
        count = SEQUENCES * DETECTIONS_EACH
        drawn = zip(
            (5 + 5 * random.pareto(2, count)).tolist(),
            random.uniform(100, 5000, count).tolist(),
            (10 ** random.normal(-4.5, 0.8, count)).tolist(),
            strict=True,
        )
        add(
            tables.detections,
            (
                {"detection_id": 2 + n, "reduction_id": 2 + n // DETECTIONS_EACH}
                | dict(zip(("snr", "separation_mas", "contrast"), each, strict=True))
                for n, each in enumerate(drawn)
            ),
        )
        planes = " UNION ALL ".join(f"SELECT {plane} AS plane" for plane in range(FRAMES_EACH))
        for statement in (
            "INSERT INTO fluxes (detection_id, channel, contrast, snr) "
            "SELECT detection_id, channel, contrast, snr FROM detections WHERE detection_id > 1",
            "INSERT INTO frames (sequence_id, file, plane, accepted) "
            f"SELECT sequence_id, 'cube.fits', plane, TRUE FROM reductions CROSS JOIN ({planes}) AS planes",
            "INSERT INTO contrast_curves (reduction_id, channel, separation_px, separation_mas, achievable) "
            "SELECT r.reduction_id, channel, separation_px, separation_mas, achievable * (1 + r.reduction_id % 7) "
            "FROM reductions r CROSS JOIN contrast_curves c WHERE r.reduction_id > 1",
            # PostgreSQL's autovacuum would have done so long ago.
            "ANALYZE" if config.database_url else "SELECT 1",
        ):
            connection.execute(sql.text(statement))


def measure(name, folder, settings):
    (path := folder / f"{name}.toml").write_text(settings)
    fill(config := load_config(path))
    for what, search in SEARCHES.items():
        times = {
            str(each): min(seconds(partial(search, config, Filters(**each), latest)) for _ in range(3))
            for latest, cases in ((None, NARROW), (200, BROAD))
            for each in cases
            if not (what == "limits" and "max_separation" in each)
        }
        slowest = max(times, key=times.get)
        yield within(f"{name}: `{what}`, at worst, with {slowest}", times[slowest], 0.1)
    commands = [["detections"], ["sequences", "--target", "HD 1234"], ["limits", "--night", "last"], ["nights"]]
    commands += [["detections", "--cone", "86.8,-51.1,2deg", "--format", form] for form in ("json", "csv", "ecsv")]
    times = [
        min(seconds(partial(run, "query", *words, "--config", path, cwd=folder)) for _ in range(2))
        for words in commands
    ]
    yield within(f"{name}: the slowest whole command, `{' '.join(commands[np.argmax(times)])}`", max(times), 1)


if __name__ == "__main__":
    with TemporaryDirectory() as folder, postgres_server() as server:
        rows = [
            *measure("SQLite", Path(folder), ""),
            *measure("PostgreSQL", Path(folder), f'database_url = "{new_database(server)}"'),
        ]
    conclude("30,000 sequences", rows)
