"""What is sent to SQL Server, seen by a stand-in for the driver's connection. No server takes part."""

import os
import re
import time
from decimal import Decimal
from inspect import signature

import mssql_python
import pyarrow as pa
import pytest
import sqlglot
from azure.core.credentials import AccessToken
from mssql_python.connection_string_parser import _ConnectionStringParser
from mssql_python.exceptions import raise_exception
from sqlalchemy.dialects import mssql
from sqlalchemy.dialects.mssql.mssqlpython import MSDialect_mssqlpython

from headrace.core.errors import Fail, Transient
from headrace.datasets import Sql
from headrace.http.identity import use_credential
from headrace.stores.sql.sqlserver_login import Login
from tests.support.databases import arrow, load, new_step, run

REAL_CONNECT = signature(mssql_python.connect)
COLUMNS = [
    {"name": "id", "type": mssql.INTEGER(), "nullable": False, "identity": {}},
    {"name": "na]me", "type": mssql.VARCHAR(20, "Latin1_General_CI_AS")},
    {"name": "price", "type": mssql.MONEY()},
    {"name": "at", "type": mssql.DATETIME2()},
    {"name": "guid", "type": mssql.UNIQUEIDENTIFIER()},
    {"name": "version", "type": mssql.TIMESTAMP(), "nullable": False},
]


class Server:
    """Logs each session's calls, and answers a statement with the results of the last pattern it matches."""

    def __init__(self):
        self.log, self.copied, self.logins = [], [], []
        self.tables = {"t", "headrace_steps"}
        self.answers = {
            "^(SELECT|select)": [(["none"], [])],
            "@@version": [(["v"], [("Microsoft SQL Azure (RTM) - 12.0.2000.8",)])],
            "schema_name": [(["name"], [("dbo",)])],
            "sys.system_views": [(["name"], [("dm_exec_sessions",)])],
            "transaction_isolation_level": [(["level"], [("READ COMMITTED",)])],
            "sp_getapplock": [(["granted"], [(0,)])],
            "scale FROM sys.columns": [(["name", "scale"], [("at", 0)])],
        }

    def connect(self, *arguments, **options):
        self.logins.append(REAL_CONNECT.bind(*arguments, **options).arguments)
        return Session(self, len(self.logins))

    def sent(self, pattern):
        return [text for _, text, _ in self.log if re.search(pattern, text)]

    def first(self, pattern):
        """The position, session and values of the first call that matches."""
        found = (
            (at, session, values)
            for at, (session, text, values) in enumerate(self.log)
            if re.search(pattern, text)
        )
        return next(found)


class Session:
    autocommit = False

    def __init__(self, server, number):
        self.server, self.number = server, number

    def note(self, text, values=()):
        self.server.log.append((self.number, " ".join(text.split()), tuple(values)))

    def cursor(self):
        return Cursor(self)

    def commit(self):
        self.note("commit")

    def rollback(self):
        self.note("rollback")

    def close(self):
        self.note("close")


class Cursor:
    def __init__(self, session):
        self.session = session

    def execute(self, text, values=()):
        assert text.count("?") == len(values)
        self.session.note(text, values)
        answers = reversed(self.session.server.answers.items())
        self.results = list(next((found for pattern, found in answers if re.search(pattern, text)), [1]))
        self.nextset()

    def nextset(self):
        if not self.results:
            return False
        result = self.results.pop(0)
        if isinstance(result, dict):
            raise_exception(**result)
        self.rowcount, (names, rows) = (result, ([], [])) if isinstance(result, int) else (-1, result)
        self.description, self.rows = [(name, str, *[None] * 5) for name in names] or None, list(rows)
        return True

    def fetchmany(self, size=None):
        rows, self.rows = self.rows, []
        return rows

    fetchall = fetchmany

    def fetchone(self):
        return self.rows.pop(0) if self.rows else None

    def arrow_batch(self, size):
        return pa.record_batch(
            list(zip(*self.fetchall(), strict=True)), [column[0] for column in self.description]
        )

    def bulkcopy_arrow(self, *arguments, **options):
        call = signature(mssql_python.Cursor.bulkcopy_arrow).bind(self, *arguments, **options).arguments
        self.session.note(f"bulk copy, autocommit={self.session.autocommit}")
        self.session.server.copied.append(call)

    def close(self):
        pass


@pytest.fixture
def server(monkeypatch, request):
    server = Server()
    columns = [{"nullable": True, "default": None, **column} for column in COLUMNS]
    monkeypatch.setattr(mssql_python, "connect", server.connect)
    for method, answer in {
        "has_multi_table": lambda _, __, names, schema=None, **___: [
            ((schema, n), n in server.tables) for n in names
        ],
        "has_table": lambda _, __, name, *___, **____: name in server.tables,
        "get_table_names": lambda *_, **__: sorted(server.tables),
        "get_view_names": lambda *_, **__: [],
        "get_columns": lambda *_, **__: columns,
        "get_pk_constraint": lambda *_, **__: {"constrained_columns": ["id"]},
    }.items():
        monkeypatch.setattr(MSDialect_mssqlpython, method, answer)
    os.environ["SQL"] = f"Server=localhost;Database={new_step().key};UID=me;PWD=hunter22"
    return server


def error(state, number, text="[Microsoft][ODBC Driver 18 for SQL Server][SQL Server]It went wrong."):
    return {"sqlstate": state, "ddbc_error": text, "native_error": number}


def parsed(login):
    """As the driver reads it. It refuses a keyword that it does not know."""
    return _ConnectionStringParser(validate_keywords=True)._parse(login.connection_string)


@pytest.mark.parametrize(
    "value",
    [
        "Server=tcp:s.example,1433;Initial Catalog=d;Persist Security Info=False;User ID=me;"
        'Password="a;}""b";'
        "MultipleActiveResultSets=False;Encrypt=True;Connection Timeout=30;",
        'Driver={ODBC Driver 18 for SQL Server};Server=tcp:s.example,1433;Database=d;Uid=me;Pwd={a;}}"b}',
        "integrated security=False; data source = tcp:s.example,1433 ; database=d; user id=me; pwd='a;}\"b' ",
        "mssql://me:a%3B%7D%22b@/d?server=tcp:s.example,1433",
    ],
)
def test_every_spelling_of_a_connection_string_reaches_the_driver_the_same(value):
    login = Login.parse("sql", value, None)
    assert (login.host, login.credential) == ("s.example", None)
    expected = {
        "encrypt": "yes",
        "server": "tcp:s.example,1433",
        "database": "d",
        "uid": "me",
        "pwd": 'a;}"b',
    }
    assert parsed(login) == expected


@pytest.mark.parametrize(
    "ending",
    ["", 'Authentication="Active Directory Default"', "Authentication=ActiveDirectoryMsi;UID=client-id"],
)
def test_a_string_without_a_password_signs_in_as_the_app(server, ending):
    class Identity:
        def get_token(self, scope):
            return AccessToken("a token", int(time.time()) + 3600)

    os.environ["SQL"] = f"Server=localhost;Database=d;{ending}"
    with use_credential(identity := Identity()):
        run("select 1")
    assert server.logins[0]["token_provider"] is identity
    assert server.logins[0]["connection_str"] == "Encrypt=yes;Server=localhost;Database=d"


ROWS = {"ID": ["1"], "na]me": ["007"], "price": ["1.5"], "at": ["2024-01-02"], "version": [b"1"]}


def test_a_load_is_bulk_copied_aside_and_moved_in_the_transaction_that_records_it(server):
    assert load(ROWS, "dbo.t", mode="replace", before="exec prepare").rows == 1
    [copied] = server.copied
    stage = copied["table_name"]
    assert (copied["timeout"], copied["keep_nulls"]) == (0, True)
    kinds = [pa.int32(), pa.string(), pa.decimal128(19, 4), pa.timestamp("s"), pa.int64()]
    assert copied["source"].schema.types == kinds
    assert server.sent("^CREATE") == [
        f"CREATE TABLE {stage} ([id] BIGINT NULL, [na]]me] NVARCHAR(40) COLLATE Latin1_General_CI_AS NULL, "
        "[price] NUMERIC(19, 4) NULL, [at] DATETIME2(7) NULL, _rowid_ BIGINT NOT NULL PRIMARY KEY)"
    ]
    assert stage.startswith("##")
    steps = ["sp_getapplock", "^exec prepare$", r"^DELETE FROM \[dbo\]\.\[t\]$", "^SAVE TRANSACTION"]
    steps += [
        r"^SET IDENTITY_INSERT \[dbo\]\.\[t\] ON$",
        r"^INSERT INTO \[dbo\]\.\[t\] .* SELECT",
        "^INSERT INTO .*headrace_steps",
    ]
    positions, sessions, _ = zip(*map(server.first, steps), strict=True)
    _, owner, _ = server.first("bulk copy, autocommit=True")
    assert list(positions) == sorted(positions)
    assert {*sessions} == {sessions[0]} != {owner}
    calls = [
        (session, text)
        for session, text, _ in server.log[positions[0] :]
        if text in ("commit", "rollback", "close")
    ]
    assert next(text for session, text in calls if session == sessions[0]) == "commit"
    assert calls[-1] == (owner, "close")


def test_an_upsert_is_an_update_and_an_insert_in_valid_t_sql(server):
    load(ROWS, mode="upsert")
    stage = f"[{server.copied[0]['table_name']}]"
    [update], [insert] = (
        [text.replace(stage, "s") for text in server.sent(start)]
        for start in ("^UPDATE", r"^INSERT INTO \[t")
    )
    assert update == (
        "UPDATE [t] SET [na]]me]=s.[na]]me], [price]=s.[price], [at]=s.[at] FROM [t], s "
        "WHERE [t].[id] = s.[id] AND s.[_rowid_] BETWEEN ? AND ?"
    )
    assert insert == (
        "INSERT INTO [t] ([id], [na]]me], [price], [at]) SELECT s.[id], s.[na]]me], s.[price], s.[at] "
        "FROM s LEFT OUTER JOIN [t] ON [t].[id] = s.[id] WHERE s.[_rowid_] BETWEEN 0 AND 0 "
        "AND [t].[id] IS NULL ORDER BY s.[_rowid_]"
    )
    assert server.sent(r"CAST\(\[na\]\]me\] AS VARCHAR\(max\)\)")
    assert all(sqlglot.parse_one(text, "tsql") for text in server.sent("##"))


def test_a_created_table_holds_any_script_and_time_zone(server):
    kinds = [
        pa.string(),
        pa.string(),
        pa.bool_(),
        pa.float64(),
        pa.timestamp("us", "UTC"),
        pa.date32(),
        pa.binary(),
    ]
    with pytest.raises(Fail, match="no column for"):  # The stand-in describes every table alike.
        load(pa.schema(zip("kabcdef", kinds, strict=True)).empty_table(), "u", create=True, keys=("k",))
    assert server.sent("^CREATE") == [
        "CREATE TABLE [u] ([k] NVARCHAR(450), [a] NVARCHAR(max), [b] BIT, [c] DOUBLE PRECISION, "
        "[d] DATETIMEOFFSET(7), [e] DATE, [f] VARBINARY(max), PRIMARY KEY ([k]))"
    ]


@pytest.mark.parametrize("rows", [{"guid": ["x"]}, {"at": ["2024-01-02 00:00:00.5"]}, {"price": ["0.00001"]}])
def test_what_the_server_would_round_or_abort_on_is_not_sent(server, rows):
    with pytest.raises(Fail, match="row 1"):
        load(rows)
    assert not server.copied


def test_a_duplicate_key_is_placed_and_nothing_commits(server):
    server.answers |= {
        r"^INSERT INTO \[t\]": [error("23000", 2627)],
        r"^SELECT \[##.*\]\.\[id\]": [(["id"], [(1,)])],
    }
    with pytest.raises(Fail, match=r"row 1: It went wrong \(error 2627\)"):
        load({"id": [1, 2]})
    start, session, _ = server.first("^SAVE")
    assert (session, "commit", ()) not in server.log[start:]


def test_a_procedure_gets_named_parameters_and_gives_its_outputs(server):
    outputs = [("@Total", "decimal", 18, 2), ("@Note", "nvarchar", 0, 0)]
    server.answers |= {
        "sys.parameters": [(["name", "type", "precision", "scale"], outputs)],
        "EXEC": [2, (["", "b"], [(1, "x")]), (["Total", "Note"], [(Decimal("1.50"), "done")])],
    }
    result = run(procedure="[etl].[log it]", parameters={"@Table": "t'", "note": "n"})
    assert server.sent("EXEC") == [
        "DECLARE @output0 decimal(18, 2); DECLARE @output1 nvarchar(max) = ?; EXEC [etl].[log it] "
        "@Table = ?, @Note = @output1 OUTPUT, @Total = @output0 OUTPUT; "
        "SELECT @output0 AS [Total], @output1 AS [Note]"
    ]
    assert server.first("EXEC")[2] == ("n", "t'")
    assert (result.rows_affected, result.result_sets) == (2, [[{"Column1": 1, "b": "x"}]])
    assert result.outputs == {"Total": Decimal("1.50"), "Note": "done"}
    with pytest.raises(Fail, match="cannot be the name"):
        run(procedure="p", parameters={"a = 1; drop table t --": 1})


def test_batches_go_as_they_are_written(server):
    first = "declare @a int; again: print 'a:b 5%'; select geography::Point(1, 2, 4326), [x:y]"
    run(f"{first}\r\ngo\r\ndelete from u where a = '\nGO\n'")
    assert server.sent("declare|from u") == [first, "delete from u where a = ' GO '"]


def test_a_source_is_the_one_result_set_of_its_batch(server):
    server.answers["into #a"] = [3, (["a"], [(1,), (2,)])]
    source = Sql(query="select 1 a into #a; select * from #a")
    assert arrow(source).to_pydict() == {"a": [1, 2]}
    server.answers["into #a"].append((["b"], [(1,)]))
    with pytest.raises(Fail, match="several result sets"):
        arrow(source)


@pytest.mark.parametrize(
    ("problem", "kind", "message"),
    [
        (error("40001", 1205), Transient, "1205"),
        (error("HY000", 40613), Transient, "40613"),
        (error("42000", 40501), Transient, "40501"),
        (error("08S01", 0), Transient, "It went wrong"),
        (error("42000", 50000), Fail, r": It went wrong \(error 50000\)\.$"),
        (error("28000", 18456), Fail, "18456"),
        (error("42S02", 208, "Invalid object name 'tt'."), Fail, "Did you mean 't'"),
    ],
)
def test_an_error_late_in_a_batch_is_raised_as_its_kind(server, problem, kind, message):
    server.answers["^delete"] = [1, problem]
    with pytest.raises(Fail, match=message) as failure:
        run("delete from t; delete from u")
    assert type(failure.value) is kind
    assert not server.sent("^INSERT")
