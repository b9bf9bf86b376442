"""Each runs on SQLite and on PostgreSQL."""

import os
import sqlite3
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from datetime import date
from multiprocessing import get_context
from pathlib import Path

import psycopg
import pytest
import sqlalchemy as sql
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config as AlembicConfig
from alembic.migration import MigrationContext

from paco_stream.config import Config
from paco_stream.store import database, tables
from paco_stream.store.filters import Filters
from paco_stream.store.queries import find_detections, find_limits, find_sequences
from paco_stream.store.writer import store_reduction
from tests.daemons import run
from tests.databases import PASSWORD, detection, new_database, reduction, store

ONE = reduction("HD 1", "2027-01-01", [detection(400, 30)])

FIRST_RELEASE = """
INSERT INTO sequences VALUES ('s', 'HD 1', 'hd1', '2026-12-01', 'generic', '["main"]', 'H', 10,
    86.82, -51.07, -24.6, -70.4);
INSERT INTO reductions (sequence_id, is_current, reduced_at, version, settings, n_frames, n_rejected, patch_radius,
    model_psf, corrected, rotation_deg, fwhm_px, center_x, center_y, threshold, probability, pixel_scale_mas)
    VALUES ('s', true, '2026-12-02 09:00:00', '0.1.0', '{}', 1, 0, 4, false, false, 30, 4.5, 50, 50, 5, 0.5, 10);
INSERT INTO frames (sequence_id, file, plane, accepted) VALUES ('s', 'a.fits', 0, true);
INSERT INTO contrast_curves VALUES (1, 'main', 1, 10, 0.01, 0.009, 0.011, 0.001);
INSERT INTO detections (reduction_id, search, snr, false_alarm_probability, x, y, separation_px, position_angle_deg,
    separation_mas) VALUES (1, 'paco', 7.5, 0, 50, 90, 40, 0, 400);
INSERT INTO fluxes (detection_id, channel, contrast, delta_mag) VALUES (1, 'main', 0.0001, 10);
INSERT INTO files VALUES ('a.fits', 's', 'science', 'used', NULL, '2026-12-02 03:00:00');
INSERT INTO verdicts (sequence_id, observed_at, state, reason, n_frames, goal, limits)
    VALUES ('s', '2026-12-02 03:00:00', 'warming_up', 'Warming up', 1, '{}', '[]')
"""


def plain_engine(config):
    config.data_dir.mkdir(exist_ok=True)
    url = config.database_url or f"sqlite:///{config.data_dir}/paco.sqlite"
    return sql.create_engine(url.replace("postgresql:", "postgresql+psycopg:"), poolclass=sql.NullPool)


def rows_of(config, statement):
    with plain_engine(config).begin() as connection:
        result = connection.exec_driver_sql(statement)
        return result.all() if result.returns_rows else None


def test_the_migrations_build_the_tables_and_the_views(any_database):
    store(any_database, ONE)
    with plain_engine(any_database).connect() as connection:
        context = MigrationContext.configure(connection)
        assert compare_metadata(context, tables.metadata) == []
        assert context.get_current_revision() == database.REVISION
    assert rows_of(any_database, "SELECT target, separation_mas, contrast, mark FROM current_detections") == [
        ("HD 1", 400, 1e-5, None)
    ]
    assert rows_of(any_database, "SELECT contrast FROM current_limits WHERE separation_mas = 500") == [(2e-5,)]
    assert rows_of(any_database, "SELECT n_sequences, n_detections, exposure_s FROM nights") == [(1, 1, 20)]
    assert rows_of(any_database, "SELECT n_rejected FROM current_sequences") == [(1,)]


def test_the_first_release_s_rows_are_migrated_whole(any_database):
    with plain_engine(any_database).begin() as connection:
        settings = AlembicConfig(attributes={"connection": connection})
        settings.set_main_option("script_location", "paco_stream.store:migrations")
        command.upgrade(settings, "0001")
        for statement in FIRST_RELEASE.split(";"):
            connection.exec_driver_sql(statement)
        names = sql.inspect(connection).get_table_names()
    before = {name: rows_of(any_database, f"SELECT * FROM {name}") for name in names if name != "alembic_version"}
    wanted = Filters(cone="86.82,-51.07,1arcsec", max_contrast=2e-4)
    if any_database.database_url is None:
        # A query reads it as it is.
        unmigrated = find_detections(any_database, wanted).rows
        assert len(unmigrated) == 1 and rows_of(any_database, "SELECT * FROM alembic_version") == [("0001",)]
    store(any_database)
    for name, (row,) in before.items():
        assert rows_of(any_database, f"SELECT * FROM {name}")[0][: len(row)] == tuple(row)
    (found,) = find_detections(any_database, wanted).rows
    assert (found["night"], found["channel"], found["snr"], found["channel_snr"]) == (
        date(2026, 12, 1),
        "main",
        7.5,
        7.5,
    )
    assert find_sequences(any_database).rows[0]["n_detections"] == 1
    assert find_limits(any_database, ["10mas"]).rows[0]["delta_mag"] == 5
    store(any_database, ONE)
    assert len(find_detections(any_database).rows) == 2


def test_a_newer_database_is_refused_untouched(any_database):
    store(any_database, ONE)
    rows_of(any_database, "UPDATE alembic_version SET version_num = '9999'")
    before = [path.read_bytes() for path in any_database.data_dir.iterdir()]
    for use in (database.open_for_writing, find_sequences):
        with pytest.raises(database.DatabaseError, match="newer"):
            use(any_database)
    assert [path.read_bytes() for path in any_database.data_dir.iterdir()] == before
    assert rows_of(any_database, "SELECT count(*) FROM current_detections") == [(1,)]


def test_a_query_creates_nothing(config):
    with pytest.raises(database.DatabaseError, match="no database"):
        find_sequences(config)
    assert not config.data_dir.exists()


def test_a_reduction_is_stored_whole_or_not_at_all_and_the_old_one_stays_on_record(any_database):
    store(any_database, ONE)
    twice = detection(300, 10, channels=("main", "main"))
    with pytest.raises(database.DatabaseError):
        store(any_database, reduction("HD 1", "2027-01-01", [detection(200, 0), twice]))
    assert [row["separation_mas"] for row in find_detections(any_database).rows] == [400]
    assert rows_of(any_database, "SELECT count(*) FROM frames") == [(3,)]
    store(any_database, reduction("HD 1", "2027-01-01", [detection(200, 0)]))
    assert [row["separation_mas"] for row in find_detections(any_database).rows] == [200]
    assert rows_of(any_database, "SELECT separation_mas FROM detections ORDER BY 1") == [(200,), (400,)]


def test_a_query_in_progress_does_not_block_a_write(any_database):
    with database.writing(any_database) as engine, database.reading(any_database) as reader:
        count = sql.select(sql.func.count()).select_from(tables.detections)
        assert reader.scalar(count) == 0
        store_reduction(engine, ONE)
        assert reader.scalar(count) == 0 and len(find_detections(any_database).rows) == 1


def test_several_instruments_start_on_one_empty_database_at_once(any_database):
    nights = [
        [reduction(f"star {n}", f"2027-01-0{day}", [detection(400, 30)]) for day in range(1, 6)] for n in range(3)
    ]
    with ProcessPoolExecutor(3, get_context("spawn")) as pool:
        for writer in [pool.submit(store, any_database, *each) for each in nights]:
            writer.result()
    assert len(find_detections(any_database).rows) == 15


READ_AS_NOBODY = """
import os, sys
from paco_stream.config import Config
from paco_stream.store.queries import find_detections
find_detections(Config(data_dir=sys.argv[1]))
if os.geteuid() == 0:
    os.setuid(65534)
print(len(find_detections(Config(data_dir=sys.argv[2])).rows))
"""


@pytest.mark.parametrize("writer", ["running", "stopped", "another program"])
def test_a_user_who_may_only_read_the_file_can_query(config, writer):
    store(config)
    with tempfile.TemporaryDirectory() as folder:
        engine = database.open_for_writing(Config(data_dir=folder))
        store_reduction(engine, ONE)
        if writer != "running":
            database.close(engine)
        if writer == "another program":
            with closing(sqlite3.connect(Path(folder, "paco.sqlite"))) as connection:
                connection.execute("PRAGMA journal_mode = WAL")
        for path in (*Path(folder).iterdir(), Path(folder)):
            path.chmod(0o555)
        # The first query loads the modules, which the other user may have no right to read.
        assert subprocess.check_output([sys.executable, "-c", READ_AS_NOBODY, config.data_dir, folder]) == b"1\n"
        Path(folder).chmod(0o700)
        engine.dispose()


def test_a_role_that_may_only_read_can_query_and_no_password_is_ever_shown(postgres, config, tmp_path):
    url = new_database(postgres)
    store(config.model_copy(update={"database_url": url}), ONE)
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE ROLE reader{os.getpid()} LOGIN PASSWORD '{PASSWORD}' IN ROLE pg_read_all_data")

    def ask(address, *words, code=1):
        (tmp_path / "paco.toml").write_text(f'database_url = "{address}"')
        printed = run(*words, "--config", "paco.toml", cwd=tmp_path, code=code)
        assert "s3cret" not in printed and "w0rd" not in printed
        return printed

    reader = url.replace("//paco:", f"//reader{os.getpid()}:")
    assert "HD 1" in ask(reader, "query", "detections", code=0)
    assert "permission denied" in ask(reader, "mark", 1, "companion")
    assert "authentication failed" in ask(url.replace(PASSWORD, f"{PASSWORD}x"), "query", "nights")
    assert "%40" in ask(url.replace("-w0rd", "@w0rd"), "migrate")
    for broken in (
        url.replace("-w0rd", "/w0rd"),
        url.replace("://", ":/"),
        url.replace("postgresql", "nosuch"),
        f"{url}x",
    ):
        ask(broken, "query", "nights")
