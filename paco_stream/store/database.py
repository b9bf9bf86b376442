"""Opens the database: writers create and migrate it, readers never change it."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

import sqlalchemy as sql
from sqlalchemy.exc import SQLAlchemyError

from paco_stream.config import Config
from paco_stream.errors import PacoStreamError

REVISION = "0002"
_BUSY_TIMEOUT_S = 10


class DatabaseError(PacoStreamError):
    """The database cannot be used now."""


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """Keeps the driver's own words, and leaves out the statement and its values."""
    try:
        yield
    except (SQLAlchemyError, ImportError) as error:
        raise DatabaseError(f"the database cannot be used: {getattr(error, 'orig', None) or error}") from None


def _url(config: Config) -> sql.URL:
    if config.database_url is None:
        return sql.URL.create("sqlite", database=str(config.data_dir / "paco.sqlite"))
    try:
        return sql.make_url(config.database_url)
    except (SQLAlchemyError, ValueError):
        raise DatabaseError("database_url is not a URL such as sqlite:///paco.sqlite") from None


def _revision(connection: sql.Connection) -> str | None:
    if not sql.inspect(connection).has_table("alembic_version"):
        return None
    found: str | None = connection.scalar(sql.text("SELECT version_num FROM alembic_version"))
    if found and found > REVISION:
        raise DatabaseError(f"the database has schema {found}, from a newer paco-stream: upgrade this one")
    return found


def open_for_writing(config: Config) -> sql.Engine:
    with explained():
        url = _url(config)
        if url.get_backend_name() != "sqlite":
            engine = sql.create_engine(url, pool_pre_ping=True)
        else:
            Path(url.database or "").parent.mkdir(parents=True, exist_ok=True)
            engine = sql.create_engine(url, connect_args={"timeout": _BUSY_TIMEOUT_S, "isolation_level": None})
            sql.event.listen(engine, "connect", lambda driver, _: driver.execute("PRAGMA foreign_keys = ON"))
            # The driver's own transactions leave schema changes out, and take the write lock too late to wait for it.
            sql.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN IMMEDIATE"))
        try:
            with engine.begin() as connection:
                if _revision(connection) != REVISION:
                    _migrate(connection)
        except BaseException:
            engine.dispose()
            raise
        # In this mode readers do not block the writer.
        _set_journal(engine, "WAL")
        return engine


def close(engine: sql.Engine) -> None:
    """A user who may only read cannot open a closed WAL database, so the last writer leaves a plain one."""
    engine.dispose()
    _set_journal(engine, "DELETE")
    engine.dispose()


def _set_journal(engine: sql.Engine, mode: str) -> None:
    if engine.dialect.name != "sqlite":
        return
    # This fails while another process has the database open, and then the present mode is right.
    with contextlib.suppress(engine.dialect.loaded_dbapi.Error), contextlib.closing(engine.raw_connection()) as driver:
        cursor = driver.cursor()
        cursor.execute("PRAGMA busy_timeout = 200")
        try:
            cursor.execute(f"PRAGMA journal_mode = {mode}")
            cursor.fetchall()
        finally:
            cursor.execute(f"PRAGMA busy_timeout = {1000 * _BUSY_TIMEOUT_S}")


def _migrate(connection: sql.Connection) -> None:
    from alembic import command
    from alembic.config import Config as AlembicConfig

    settings = AlembicConfig(attributes={"connection": connection})
    settings.set_main_option("script_location", "paco_stream.store:migrations")
    command.upgrade(settings, "head")


@contextlib.contextmanager
def reading(config: Config) -> Iterator[sql.Connection]:
    with explained():
        url = _url(config)
        if url.get_backend_name() == "sqlite":
            if not (path := Path(url.database or "")).is_file():
                raise DatabaseError(f"there is no database at {path}: give the --config or --data-dir that made it")
            url = url.set(database=f"file:{quote(str(path))}", query={"mode": "ro", "uri": "true"})
        with sql.create_engine(url, poolclass=sql.NullPool).connect() as connection:
            if _revision(connection) != REVISION:
                raise DatabaseError(
                    "the database lacks this version's tables: `watch` or `reduce` brings it up to date"
                )
            yield connection
