"""Records which of a database's tables a step reads and writes."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from headrace.core.effects import Effect, Kind, note_effect
from headrace.datasets.connection import Connection
from headrace.stores.sql.connect import open_database
from headrace.stores.sql.syntax import Name


class SqlEffects:
    """It does not connect, so a step that cannot reach its database has still said what it would do."""

    def __init__(self, connection: Connection) -> None:
        self._database = database = open_database(connection)
        self._server, self._catalog = database.location()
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

        dialect = self._database.sqlglot_name
        uses = uses_in(statement, self._database.syntax, dialect)
        for use in uses:
            if use.table is None:
                yield Effect(use.kind, self.store, is_prefix=True)
            else:
                rows = row_keys(statement, parameters, dialect) if len(uses) == 1 else ()
                yield msgspec.structs.replace(self.effect(use.kind, use.table, use.columns), rows=rows)

    def effect(self, kind: Kind, table: Name, columns: tuple[str, ...] | None = None) -> Effect:
        catalog, path = self._database.catalog_and_path(table)
        return Effect(kind, f"{self._server}/{catalog or self._catalog}", path, columns=columns)
