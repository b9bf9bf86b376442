import sqlite3
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from paco_stream.store import database, tables
from paco_stream.store.queries import find_sequences


def test_the_migrations_build_the_tables_and_leave_a_plain_file(config):
    engine = database.open_for_writing(config)
    with engine.connect() as connection:
        context = MigrationContext.configure(connection)
        assert compare_metadata(context, tables.metadata) == []
        assert context.get_current_revision() == database.REVISION
        assert find_sequences(config).rows == []
    database.close(engine)
    with closing(sqlite3.connect(config.data_dir / "paco.sqlite")) as connection:
        assert connection.execute("PRAGMA journal_mode").fetchone() == ("delete",)


def test_a_newer_database_is_refused_untouched(config):
    database.close(database.open_for_writing(config))
    path = config.data_dir / "paco.sqlite"
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    before = path.read_bytes()
    for use in (database.open_for_writing, find_sequences):
        with pytest.raises(database.DatabaseError, match="newer"):
            use(config)
    assert path.read_bytes() == before


def test_a_query_creates_nothing(config):
    with pytest.raises(database.DatabaseError, match="no database"):
        find_sequences(config)
    assert not config.data_dir.exists()
