"""What statements and loads say that they read and change."""

import os

import pytest

from activities import copy, get_metadata, lookup
from headrace import Fail, Sql, Table
from headrace.core.effects import Effect, noting_effects
from headrace.stores.sql.effects import SqlEffects
from tests.support.databases import run, select

CONNECTIONS = {
    "sqlite": "sqlite:///a.db",
    "postgres": "postgresql://me:hunter22@localhost/shop",
    "tsql": "Server=localhost;Database=shop;UID=me;PWD=hunter22",
}


def said(effects):
    return "; ".join(
        f"{each.kind} {'*' if each.is_prefix else each.path}"
        + (f"({','.join(each.columns)})" if each.columns else "")
        for each in effects
    )


def effects_of(connection):
    os.environ["OTHER"] = connection
    return SqlEffects("other")


@pytest.mark.parametrize("dialect", CONNECTIONS)
@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("insert into T values (1, 'it''s; from x'), (:a, null)", "append t"),
        ('insert into "t" (a) select b from s where c in :ids', "append t; read s(b,c)"),
        ("update t set A = b + 1, c = :c where id = 3", "update t(a,c)"),
        ("update t set a = (select max(a) from t)", "update t(a); read t(a)"),
        ("delete from t where id in (select id from s) -- from u", "remove t; read s(id)"),
        ("drop table if exists t; create table t (a int)", "remove t; append t"),
        ("create index i on t (a)", "append t"),
        ("alter table t add b int", "update t"),
        ("alter table t drop column b", "update t"),
        ("select count(*) from t", "read t"),
        ("select 1 from t", "read t"),
        ("select a from t join etl.s on b = c", "read t(a,b,c); read etl.s(a,b,c)"),
        ("with c as (select * from t) select * from c", "read t"),
        ("with t as (select * from t) select * from t", "read t"),
        ("with c as (select * from t union all select * from c) select * from c", "read t"),
        ("with c as (select * from s) insert into t select * from c", "append t; read s"),
        ("select 1", ""),
        ("this is not sql", "update *"),
        ("insert into t values " + ", ".join(f"({n}, 'v{n}')" for n in range(20_000)), "append t"),
    ],
    ids=lambda value: value[:40],
)
def test_statements_of_every_dialect(dialect, statement, expected):
    assert said(effects_of(CONNECTIONS[dialect]).of_script(statement)) == expected


@pytest.mark.parametrize(
    ("dialect", "statement", "expected"),
    [
        ("sqlite", "replace into main.t values (1)", "update t"),
        ("sqlite", "insert or ignore into [T] values (1)", "append t"),
        ("sqlite", "insert into t values (1) on conflict (a) do update set b = 2", "update t"),
        ("sqlite", "begin; delete from dbo.t; commit; vacuum", "remove t"),
        ("sqlite", "create table t as select * from s", "update t; read s"),
        ("sqlite", "select julianday(a), total(b) from t", "read t(a,b)"),
        ("sqlite", "delete from 't'", "update *"),
        ("postgres", "insert into public.t values (1) on conflict do nothing", "append t"),
        ("postgres", "truncate a, b", "remove a; remove b"),
        ("postgres", "drop table a, b", "remove a; remove b"),
        ("postgres", "truncate a cascade", "update *"),
        ("postgres", "alter table etl.a rename to b", "remove etl.a; replace etl.b"),
        (
            "postgres",
            "with d as (delete from s returning *) insert into t select * from d",
            "append t; remove s",
        ),
        ("postgres", "update t set (a, b) = (1, 2) from s where x = y", "update t(a,b); read s(a,b,x,y)"),
        ("postgres", "select to_jsonb(t) from t", "read t"),
        ("postgres", "select a from t join s using (id)", "read t(a,id); read s(a,id)"),
        ("postgres", "select tidy_up(1)", "update *"),
        ("postgres", "select * from etl.tidy_up(1)", "update *"),
        ("postgres", "select pg_sleep(1), now() from generate_series(1, 2)", ""),
        ("postgres", "call p()", "update *"),
        ("postgres", "do $$ begin delete from t; end $$", "update *"),
        ("postgres", "set search_path = etl", "update *"),
        (
            "tsql",
            "update o set a = 1 from [dbo].[Orders] o join s on x = y",
            "update orders(a); read s(a,x,y)",
        ),
        ("tsql", "delete o from shop.dbo.orders o", "remove orders"),
        ("tsql", "delete orders where a = 1", "remove orders"),
        ("tsql", "set nocount on; select * into t from s", "update t; read s"),
        ("tsql", "select * into #t from s", "read s"),
        ("tsql", "merge t using s on x = y when matched then update set a = 1;", "update t; read s(a,x,y)"),
        ("tsql", "with c as (select * from t) delete from c", "update *"),
        ("tsql", "delete from s output deleted.a into t", "update *"),
        ("tsql", "select dbo.f(1)", "read *"),
        ("tsql", "exec p", "update *"),
        ("tsql", "delete from a\ndelete from b", "update *"),
    ],
)
def test_statements_of_one_dialect(dialect, statement, expected):
    assert said(effects_of(CONNECTIONS[dialect]).of_script(statement)) == expected


@pytest.mark.parametrize(
    ("dialect", "same", "other"),
    [
        ("sqlite", "sqlite:///x/../a.db", "sqlite:///b.db"),
        ("postgres", "postgres://you:pw@127.0.0.1:5432/shop", "postgresql://localhost/hr"),
        (
            "tsql",
            "Data Source=tcp:LOCALHOST,1433;Initial Catalog=Shop;UID=you;PWD=x",
            "mssql://a:b@localhost/hr",
        ),
    ],
)
def test_a_database_has_one_name_without_secrets(dialect, same, other):
    store = effects_of(CONNECTIONS[dialect]).store
    assert store == effects_of(same).store != effects_of(other).store
    assert "hunter22" not in store


def test_a_load_says_the_same_when_it_is_delivered_again(database):
    run("create table s (a int); create table t (a int); insert into s values (1)")
    for _ in range(2):
        with noting_effects() as noted:
            copy.function(Sql(query="select a from s"), Sql(table="T"), before="delete from t")
        assert said(noted) == "read s(a); remove t; append t"
        assert len({effect.store for effect in noted}) == 1


def test_a_load_that_fails_early_has_named_both_sides(database):
    with noting_effects() as noted, pytest.raises(Fail):
        copy.function(Sql(table="s"), Sql(table="t"), mode="upsert")
    assert said(noted) == "read s; update t"


def test_a_source_that_is_not_understood_only_reads(database):
    with noting_effects() as noted, pytest.raises(Fail):
        lookup.function(Sql(query="this is not sql"))
    assert said(noted) == "read *"


def test_a_refused_script_runs_none_of_its_statements(database):
    def refuse(effect: Effect):
        if effect.kind == "remove":
            raise Fail("No.")

    run("create table t (a int)")
    with noting_effects(refuse), pytest.raises(Fail, match="No"):
        run("insert into t values (1); delete from t where a = 2", transaction=False)
    assert not select("select * from t")


def test_table_storage(tables):
    with noting_effects() as noted:
        copy.function(Sql(query="select 1 as a"), Table("Effects"), mode="replace", create=True)
        get_metadata.function(Table("effects"))
    written, read = noted
    assert said(noted) == "replace effects; read effects"
    assert written.overlaps(read)
