"""From a connection's name to the `Database` of its dialect."""

from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any, cast

import sqlalchemy as sa

from headrace.core import settings
from headrace.core.current_step import current_stop
from headrace.core.errors import Fail
from headrace.core.redaction import keep_secret
from headrace.datasets.connection import Connection
from headrace.http import app_settings, identity
from headrace.stores.connections import require_reachable, resolve
from headrace.stores.sql.database import Database
from headrace.stores.sqlite_waiting import WaitingConnection

if TYPE_CHECKING:
    from azure.core.credentials import TokenCredential

_PACKAGES = {"psycopg": "psycopg[binary]", "mssql_python": "mssql-python", "MySQLdb": "mysqlclient"}


def open_database(connection: Connection) -> Database:
    resolved = resolve(connection, "sql")
    name, value, credential = resolved.name, resolved.value, resolved.credential
    if credential is None and any(
        app_settings.setting(f"{name}__{part}") for part in ("credential", "clientId")
    ):
        credential = identity.credential(name)

    scheme, is_url, _ = value.partition("://")
    if not is_url or "=" in scheme or scheme in ("mssql", "mssql+mssqlpython"):
        from headrace.stores.sql.sqlserver_login import Login

        login = Login.parse(name, value, credential)
        require_reachable(login.host, name)
        return _database(name, sa.make_url("mssql+mssqlpython://"), None, login)

    url = _parse(name, value)
    if url.get_backend_name() == "sqlite":
        if url.database in (None, "", ":memory:"):
            raise _invalid(name, "is a database in memory, which no step would find again. Name a file")
        path = settings.project_folder() / url.database
        return _database(name, sa.URL.create("sqlite", database=str(path)), None, None)
    for host in _hosts(url):
        require_reachable(host, name)
    return _database(name, url, cast(Any, credential), None)


def dialect_of(connection: Connection) -> str:
    """SQLAlchemy's name for the kind of database: `mssql`, `postgresql`, `sqlite` and so on."""
    return open_database(connection).dialect.name


def _parse(name: str, value: str) -> sa.URL:
    try:
        url = sa.make_url(value)
    except (sa.exc.ArgumentError, ValueError):
        raise _invalid(name, "is not a URL like postgresql://user:password@host/database") from None
    if "@" in (url.host or ""):
        raise _invalid(name, "has an @ in its password. Write it as %40")
    keep_secret(url.password or "")
    is_postgres = url.drivername in ("postgres", "postgresql", "postgresql+psycopg2")
    return url.set(drivername="postgresql+psycopg") if is_postgres else url


def _hosts(url: sa.URL) -> list[str]:
    query = url.normalized_query
    if "odbc_connect" in query or "service" in query:
        return ["a server that its options name"]
    hosts = [url.host or "localhost", *query.get("host", ()), *query.get("hostaddr", ())]
    return [host for host in hosts if not host.startswith("/")]  # A path is a socket on this machine.


def _invalid(name: str, problem: str) -> Fail:
    return Fail(f"The connection '{name}' {problem}.", "InvalidConnection")


@lru_cache(maxsize=64)
def _database(name: str, url: sa.URL, credential: Any, login: Any) -> Database:
    def engine(**options: Any) -> sa.Engine:
        # No pool: whatever a user's statement sets on its session ends with its step, and instances
        # that have scaled out hold no idle connections.
        return sa.create_engine(url, poolclass=sa.NullPool, hide_parameters=True, **options)

    try:
        return _of_dialect(name, url, engine, credential, login)
    except sa.exc.NoSuchModuleError:
        raise _invalid(
            name, f"begins with {url.drivername}://, which is no database that SQLAlchemy has a dialect for"
        ) from None
    except ImportError as error:
        module = (error.name or url.get_driver_name()).partition(".")[0]
        package = _PACKAGES.get(module, module)
        raise Fail(
            f"The connection '{name}' needs a driver that could not be loaded ({error}). "
            f'Run: pip install "{package}", and on Azure add it to requirements.txt.',
            "DriverMissing",
        ) from None


def _of_dialect(
    name: str, url: sa.URL, engine: Callable[..., sa.Engine], credential: "TokenCredential | None", login: Any
) -> Database:
    if login:
        from headrace.stores.sql.sqlserver import SqlServer

        def connect() -> Any:
            return current_stop().abandoning(login.connect, lambda raw: raw.close())

        return SqlServer(name, engine(creator=connect, paramstyle="qmark"))
    if url.drivername == "postgresql+psycopg":
        from headrace.stores.sql.postgres import Postgres

        return Postgres(name, engine(), credential)
    if credential:
        raise _invalid(
            name, "cannot sign in with an identity: only SQL Server's and PostgreSQL's own drivers do"
        )
    if url.get_backend_name() == "sqlite":
        from headrace.stores.sql.sqlite import Sqlite

        options = {"isolation_level": None, "check_same_thread": False, "factory": WaitingConnection}
        return Sqlite(name, engine(connect_args=options))
    if url.get_backend_name() == "mssql":
        from headrace.stores.sql.sqlserver import SqlServer

        return SqlServer(
            name, engine(**{"fast_executemany": True} if url.get_driver_name() == "pyodbc" else {})
        )
    return Database(name, engine())
