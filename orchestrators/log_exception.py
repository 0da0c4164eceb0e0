"""Calls a stored procedure. docs/reference/examples.md has the table and the procedure."""

from activities import sql
from headrace import Run, pipeline

# SQLite has no procedures, so there `sql` runs this instead.
_INSERT = """
    insert into ExceptionLogs (TableName, RunId, PipelineName, LoggedAt)
    values (:table_name, :run_id, :pipeline_name, :logged_at)
"""


@pipeline
async def log_exception(run: Run, table: str) -> str:
    """Record a table's name in ExceptionLogs, with this run's id, name and time."""
    row = {"table_name": table, "run_id": run.id, "pipeline_name": run.pipeline, "logged_at": run.now}
    await sql(_INSERT, row, procedure="log_exception")
    return run.id
