"""Runs a SQL statement or a stored procedure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from headrace.core.errors import Fail
from headrace.datasets.connection import Connection
from headrace.engine.authoring.activity import built_in_activity
from headrace.engine.values.rows import Row, Rows


@dataclass(frozen=True)
class SqlResult:
    rows_affected: int
    """Rows inserted, updated or deleted, as far as the database tells."""
    result_sets: list[Rows]
    outputs: dict[str, Any]
    """A procedure's output parameters."""

    @property
    def rows(self) -> Sequence[Row]:
        """The first result set; empty when there is none."""
        return self.result_sets[0] if self.result_sets else ()

    @property
    def value(self) -> Any:
        """The first column of the first row; None when there is no row."""
        return next(iter(self.rows[0].values())) if self.rows else None


@built_in_activity()
def sql(
    statement: str | Sequence[str] | None = None,
    parameters: Mapping[str, Any] | None = None,
    *,
    procedure: str | None = None,
    connection: Connection = "sql",
    transaction: bool = True,
) -> SqlResult:
    """Run SQL on `connection` in one transaction, which takes effect once however often it is delivered.

    Args:
        statement: A statement, a script or a list of them, with `:name` for each of `parameters`.
        procedure: A stored procedure, which takes `parameters` by name. Given both, the statement
            runs only on SQLite, which has no procedures.
        transaction: False is for what cannot run in one, such as VACUUM. It may then run twice.

    Raises:
        StepFailed: Most often SqlError, SqlUnavailable, TableNotFound or MissingParameter.

    Example:
        count = (await sql("select count(*) from orders where day = :day", {"day": "2030-01-31"})).value
    """
    scripts = [statement] if isinstance(statement, str) else [] if statement is None else statement
    if not (isinstance(scripts, list | tuple) and all(isinstance(script, str) for script in scripts)):
        raise Fail(
            f"A statement is text or a list of texts, not {type(statement).__name__}.", "InvalidStatement"
        )
    if not (scripts or procedure):
        raise Fail("sql needs a statement or a procedure.", "InvalidStatement")
    if not isinstance(parameters, Mapping | None) or not all(
        isinstance(key, str) for key in parameters or ()
    ):
        raise Fail(
            'Parameters go by name, as in sql("delete from t where id = :id", {"id": 7}).', "InvalidStatement"
        )

    from headrace.stores.sql.scripts import run_step

    return SqlResult(*run_step(scripts, procedure, parameters or {}, connection, transaction=transaction))
