"""Says, as effects, what a step does to a database, with one spelling for it and for each of its tables."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from headrace.core.effects import Effect, Kind, note_effect
from headrace.datasets.connection import Connection
from headrace.http.request import is_loopback
from headrace.stores.connections import resolve
from headrace.stores.sql.connect import open_database
from headrace.stores.sql.database import Database
from headrace.stores.sql.syntax import Name

_USUAL_PORTS = {"postgresql": "5432", "mssql": "1433", "mysql": "3306"}
_USUAL_SCHEMAS = {"postgresql": "public", "mssql": "dbo"}


class SqlEffects:
    """It does not connect, so a step that cannot reach its database has still said what it would do."""

    def __init__(self, connection: Connection) -> None:
        self._database = database = open_database(connection)
        self._server, self._catalog = _location(database, connection)
        options = " ".join(database.engine.url.normalized_query.get("options", ()))
        searched = re.search(r'search_path="?(\w+)', options)
        self._usual_schema = searched[1].casefold() if searched else _USUAL_SCHEMAS.get(database.dialect.name)
        self.store = f"{self._server}/{self._catalog}"

    def note_anything(self, kind: Kind) -> None:
        note_effect(Effect(kind, self.store, is_prefix=True))

    def note_script(
        self, script: str, parameters: Mapping[str, Any] = {}, *, only_reads: bool = False
    ) -> None:
        for effect in self.of_script(script, parameters):
            if not (only_reads and effect.is_write):
                note_effect(effect)
            elif effect.is_prefix:
                self.note_anything("read")

    def of_script(self, script: str, parameters: Mapping[str, Any] = {}) -> list[Effect]:
        statements = self._database.split(script)
        return [effect for statement in statements for effect in self._of_statement(statement, parameters)]

    def _of_statement(self, statement: str, parameters: Mapping[str, Any]) -> Iterator[Effect]:
        from headrace.stores.sql.row_keys import row_keys
        from headrace.stores.sql.table_uses import uses_in

        dialect = self._database.dialect.name
        uses = uses_in(statement, self._database.syntax, dialect)
        for use in uses:
            if use.table is None:
                yield Effect(use.kind, self.store, is_prefix=True)
            else:
                rows = row_keys(statement, parameters, dialect) if len(uses) == 1 else ()
                yield msgspec.structs.replace(self.effect(use.kind, use.table, use.columns), rows=rows)

    def effect(self, kind: Kind, table: Name, columns: tuple[str, ...] | None = None) -> Effect:
        table = self._database.localise(table)
        catalog, _, schema = (table.schema or "").casefold().rpartition(".")
        if self._database.dialect.name in ("mysql", "mariadb"):  # There a schema is a database.
            catalog, schema = schema, ""
        name = table.name.casefold()
        path = name if schema in ("", self._usual_schema) else f"{schema}.{name}"
        return Effect(kind, f"{self._server}/{catalog or self._catalog}", path, columns=columns)


def _location(database: Database, connection: Connection) -> tuple[str, str]:
    """The server, and the database on it."""
    url, kind = database.engine.url, database.dialect.name
    if kind == "sqlite":
        file = Path(url.database or "").resolve()
        return f"sqlite:{file.parent.as_posix()}", file.name
    query = {key: values[0] for key, values in url.normalized_query.items()}
    host, port = query.get("host") or url.host, query.get("port") or str(url.port or "")
    catalog = query.get("dbname") or url.database or (url.username if kind == "postgresql" else "")
    if kind == "mssql" and not host:
        from headrace.stores.sql.sqlserver_login import server_and_database

        text = query.get("odbc_connect") or resolve(connection, "sql").value
        host, port, catalog = server_and_database(database.name, text)
    host = "localhost" if not host or is_loopback(host) else host.lower()
    return f"{kind}://{host}:{port or _USUAL_PORTS.get(kind, '')}", (catalog or "").casefold()
