"""Opens the database: writers create and migrate it, readers never change it."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

import sqlalchemy as sql
from sqlalchemy.exc import DataError, DBAPIError, IntegrityError, SQLAlchemyError

from paco_stream.config import Config
from paco_stream.errors import PacoStreamError
from paco_stream.store.views import VIEWS, view_definitions

REVISION = "0003"
_MIGRATION_LOCK = int.from_bytes(b"paco")
_WAL_MODE = b"\x02\x02"


class DatabaseError(PacoStreamError):
    """The database cannot be used."""


class NoDatabaseError(DatabaseError):
    """It has yet to be made, or migrated."""


class DatabaseUnavailableError(DatabaseError):
    """It is down, locked or full, or refuses this user. That may pass."""


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """Keeps the driver's own words, and leaves out the statement and its values."""
    try:
        yield
    except ImportError as error:
        raise DatabaseError(
            f"the database needs a driver ({error}): install paco-stream with its postgres extra"
        ) from None
    except SQLAlchemyError as error:
        may_pass = isinstance(error, DBAPIError) and not isinstance(error, IntegrityError | DataError)
        kind = DatabaseUnavailableError if may_pass else DatabaseError
        raise kind(f"the database cannot be used: {getattr(error, 'orig', None) or error}") from None


def _url(config: Config) -> sql.URL:
    if config.database_url is None:
        return sql.URL.create("sqlite", database=str(config.data_dir / "paco.sqlite"))
    try:
        url = sql.make_url(config.database_url)
    except (SQLAlchemyError, ValueError):
        raise DatabaseError("database_url is not a URL such as postgresql://user:password@host/name") from None
    if url.get_backend_name() == "sqlite":
        return url
    # The driver would quote the rest of such a password as a host or a database that it cannot find.
    if "@" in f"{url.host}{url.database}":
        raise DatabaseError("database_url has an @ or a / in its password: write them as %40 and %2F")
    return url.set(drivername="postgresql+psycopg") if url.drivername in ("postgres", "postgresql") else url


def _server_options(url: sql.URL) -> dict[str, Any]:
    """A server that has gone must not hang its clients."""
    patient = "connect_timeout" in url.query or url.get_backend_name() != "postgresql"
    return {} if patient else {"connect_args": {"connect_timeout": 5, "tcp_user_timeout": 30_000}}


def _revision(connection: sql.Connection) -> str | None:
    if not sql.inspect(connection).has_table("alembic_version"):
        return None
    found: str | None = connection.scalar(sql.text("SELECT version_num FROM alembic_version"))
    if found and found > REVISION:
        raise DatabaseError(f"the database has schema {found}, from a newer paco-stream: upgrade this one")
    return found


def open_for_writing(config: Config, patience_s: float = 30) -> sql.Engine:
    """`patience_s` is how long a write waits for a locked SQLite file."""
    with explained():
        url = _url(config)
        if url.get_backend_name() != "sqlite":
            engine = sql.create_engine(url, pool_pre_ping=True, **_server_options(url))
        else:
            Path(url.database or "").parent.mkdir(parents=True, exist_ok=True)
            engine = sql.create_engine(url, connect_args={"timeout": patience_s, "isolation_level": None})
            sql.event.listen(engine, "connect", lambda driver, _: driver.execute("PRAGMA foreign_keys = ON"))
            # The driver's own transactions leave schema changes out, and take the write lock too late to wait for it.
            sql.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN IMMEDIATE"))
        try:
            with engine.begin() as connection:
                if connection.dialect.name == "postgresql":
                    # Several instruments' daemons may start at once.
                    connection.execute(sql.select(sql.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
                if _revision(connection) != REVISION:
                    _migrate(connection)
        except BaseException:
            engine.dispose()
            raise
        let_readers_in(engine)
        return engine


def let_readers_in(engine: sql.Engine) -> None:
    """In WAL mode readers do not block the writer. The switch has to wait until no reader is in the way."""
    _set_journal(engine, "WAL")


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
        patience_ms = cursor.execute("PRAGMA busy_timeout").fetchone()[0]
        cursor.execute("PRAGMA busy_timeout = 200")
        try:
            cursor.execute(f"PRAGMA journal_mode = {mode}")
            cursor.fetchall()
        finally:
            cursor.execute(f"PRAGMA busy_timeout = {patience_ms}")


def _migrate(connection: sql.Connection) -> None:
    from alembic import command
    from alembic.config import Config as AlembicConfig

    for name in VIEWS:
        connection.exec_driver_sql(f"DROP VIEW IF EXISTS {name}")
    settings = AlembicConfig(attributes={"connection": connection})
    settings.set_main_option("script_location", "paco_stream.store:migrations")
    command.upgrade(settings, "head")
    for definition in view_definitions(connection.dialect):
        connection.exec_driver_sql(definition)


@contextlib.contextmanager
def writing(config: Config) -> Iterator[sql.Engine]:
    engine = open_for_writing(config)
    try:
        yield engine
    finally:
        close(engine)


@contextlib.contextmanager
def reading(config: Config) -> Iterator[sql.Connection]:
    """One consistent view of the database, which is left as it is."""
    with explained(), contextlib.ExitStack() as stack:
        url = _url(config)
        if url.get_backend_name() != "sqlite":
            engine = sql.create_engine(
                url, poolclass=sql.NullPool, isolation_level="REPEATABLE READ", **_server_options(url)
            )
        else:
            engine = sql.create_engine(_read_only(url), poolclass=sql.NullPool)
            sql.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
        connection = stack.enter_context(engine.connect())
        if (revision := _revision(connection)) != REVISION:
            if revision is None or engine.dialect.name != "sqlite":
                raise NoDatabaseError("the database lacks this version's tables: `paco-stream migrate` makes them")
            # A reader may have no right to migrate the file, so it migrates a copy. An empty name is a temporary file.
            copy = stack.enter_context(sql.create_engine("sqlite:///file:?uri=true", poolclass=sql.NullPool).connect())
            connection.connection.backup(copy.connection.driver_connection)
            _migrate(connection := copy)
        yield connection


def may_write(connection: sql.Connection) -> bool:
    """Whether this user could, judged without trying."""
    if connection.dialect.name == "postgresql":
        return bool(connection.scalar(sql.select(sql.func.has_table_privilege("reductions", "INSERT"))))
    path = Path(connection.exec_driver_sql("PRAGMA database_list").all()[0].file)
    return not path.name or (os.access(path, os.W_OK) and os.access(path.parent, os.W_OK))


def _read_only(url: sql.URL) -> sql.URL:
    if not (path := Path(url.database or "")).is_file():
        raise NoDatabaseError(f"there is no database at {path}: give the --config or --data-dir that made it")
    options = {"mode": "ro", "uri": "true"}
    if not (os.access(path.parent, os.W_OK) or Path(f"{path}-wal").exists()):
        # Another program may have left it in WAL mode, whose side files this user could not make.
        with path.open("rb") as file:
            options |= {"immutable": "1"} if file.read(20)[18:] == _WAL_MODE else {}
    return url.set(database=f"file:{quote(str(path))}", query=options)
