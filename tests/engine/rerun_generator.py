"""Plans a pipeline over files and tables from a seed. `rerun_sources` writes it as Python or as ADF's JSON.

Texts have the places of an f-string. A time or an id is written `~KIND-LABEL-VALUE~`, so that it can be
found in the data. The parameter `day` picks the input, and runs of different days share tables and files.
"""

import itertools
import random
from dataclasses import dataclass, field

DAYS = (1, 2)
LISTED = ("a", "b", "c")
"""The input files of a day, and the rows of the table `listed`."""


@dataclass
class Copy:
    name: str
    source: str
    """A file's path, a folder's, or a query."""
    sink: str
    """A path, or a table's name."""
    mode: str = "append"
    stamp: str | None = None
    move: bool = False


@dataclass
class Statement:
    name: str
    text: str


@dataclass
class Delete:
    name: str
    path: str


@dataclass
class AddLine:
    """An activity of the project's own, which doubles its line if it is repeated."""

    name: str
    path: str
    line: str


@dataclass
class Notify:
    name: str


@dataclass
class Each:
    """A lookup, a loop over its rows, and steps that use their `count`."""

    name: str
    query: str
    body: list
    parallel: int
    then: list


@dataclass
class Gather:
    name: str
    branches: list


@dataclass
class Child:
    name: str
    body: list
    retries: bool


@dataclass
class Fallback:
    """The first copy's file has not come, so the second is meant to be taken."""

    first: Copy
    second: Copy


@dataclass
class Handled:
    """The handler runs after a failure, which is raised again, or if `always` after the body in any case."""

    name: str
    body: list
    handler: list
    always: bool


@dataclass
class Collected:
    """Each part runs whatever became of those before it, and the failures are raised at the end."""

    name: str
    parts: list


@dataclass
class _Data:
    """What the steps at one point of a pipeline may use."""

    files: list = field(default_factory=list)
    tables: list = field(default_factory=list)
    own: list = field(default_factory=list)
    """Those that they may also change, because nothing beside them uses them."""

    def for_branch(self):
        return _Data([*self.files], [*self.tables])

    def join(self, branches):
        for branch in branches:
            self.files += [each for each in branch.files if each in branch.own]
            self.tables += [each for each in branch.tables if each in branch.own]
            self.own += branch.own


class Plan:
    def __init__(self, seed):
        self._chance = random.Random(seed)
        self._numbers = itertools.count(1)
        self._replaced = set()
        self.name = f"case_{seed}"
        self.is_json = self._maybe(0.3)
        self.retries = not self.is_json and self._maybe(0.2)
        self.tables = {}
        """Whether each has a key."""
        self.inboxes = []
        self.fallbacks = []
        self.reads_listed = False
        self.may_ask = False
        """Whether it cleans up after a failure, or goes on to change what the failed step used."""
        self.reads_other_days = False
        """If so, a later run's own result depends on how far this one came, and no rerun can mend that."""
        self.steps = self._sequence(_Data(), self._chance.randint(2, 3), depth=0)

    def _maybe(self, share):
        return self._chance.random() < share

    def _name(self, kind):
        return f"{kind}{next(self._numbers)}"

    def _sequence(self, data, length, depth, *, is_guarded=False):
        """Steps that `is_guarded` are in a `try`, where a rerun has to know exactly what each touched."""
        steps = []
        for _ in range(length):
            # ADF's arrows start at one activity, and the If that makes several into one takes no loop.
            if self._maybe((0.6, 0.25, 0)[depth]) and not (is_guarded and self.is_json):
                blocks = [self._each, self._gather, self._child, self._fallback, self._handled]
                block = self._chance.choice([*blocks, self._staged, self._collected, self._queue])
                steps.append(block(data, depth + 1, is_guarded))
            else:
                steps.append(self._step(data, is_guarded))
        return steps

    def _stamp(self):
        label = self._name("at")
        stamps = ["~id-{}-{{run.id}}~", "~id-{}-{{run.new_id()}}~", "~now-{}-{{run.now.timestamp()}}~"]
        stamps += ["~id-batch-{{batch}}~", "~time-began-{{began}}~"]
        return self._chance.choice(stamps).format(label) if self._maybe(0.5) else None

    def _new_table(self, data, *, has_key=False):
        self.tables[table := self._name("t")] = has_key
        if not has_key:
            data.tables.append(table)
            data.own.append(table)
        return table

    def _table_to_change(self, data):
        own = [table for table in data.tables if table in data.own]
        return self._chance.choice(own) if own and self._maybe(0.5) else self._new_table(data)

    def _file_to_write(self, data):
        if (own := [path for path in data.files if path in data.own]) and self._maybe(0.25):
            return self._chance.choice(own)
        folder = self._chance.choice(["work/shared", "work/{day}", "work/~id-batch-{batch}~"])
        data.files.append(path := f"{folder}/{self._name('f')}.csv")
        data.own.append(path)
        return path

    def _input(self):
        files = [f"input/{{day}}/{name}.csv" for name in LISTED]
        return self._chance.choice([*files, "select id, name from source where day = {day} order by id"])

    def _source(self, data):
        if not (made := data.files + data.tables) or self._maybe(0.3):
            return self._input()
        source = self._chance.choice(made[-3:])
        return source if source in data.files else f"select id, name from {self._read(source)} order by name"

    def _read(self, table):
        self.reads_other_days |= table not in self._replaced
        return table

    def _load(self, source, table, mode):
        if mode == "replace":
            self._replaced.add(table)
        return Copy(self._name("load"), source, table, mode, self._stamp())

    def _insert(self, table, name):
        values = f"0, '{name} of day {{day}}', '{self._stamp() or ''}'"
        return Statement(self._name("insert"), f"insert into {table} values ({values})")

    def _step(self, data, is_guarded):
        kinds = ["load"] * 4 + ["export"] * 3 + ["upsert", "move", "delete", "insert", "update", "count"]
        kind = self._chance.choice(kinds + ["own"] * (not is_guarded and not self.is_json))
        name = self._name(kind)
        files, tables = ([each for each in made if each in data.own] for made in (data.files, data.tables))
        if kind == "export":
            source = self._source(data)
            sink = self._file_to_write(data)
            return Copy(name, self._input() if source == sink else source, sink)
        if kind == "upsert":
            return self._load(self._input(), self._new_table(data, has_key=True), "upsert")
        if kind == "move":
            self.inboxes.append(inbox := f"inbox/{{day}}/{name}/")
            sink = self._table_to_change(data) if self._maybe(0.6) else f"archive/{{day}}/{name}/"
            return Copy(name, inbox, sink, move=True)
        if kind == "delete" and files:
            data.files.remove(path := self._chance.choice(files))
            return Delete(name, path)
        if kind == "insert":
            return self._insert(self._table_to_change(data), name)
        if kind in ("update", "delete") and tables:
            text = "update {} set id = id + 10" if kind == "update" else "delete from {} where id = 1"
            return Statement(name, text.format(self._read(self._chance.choice(tables))))
        if kind == "count":
            return Statement(name, "update total set n = n + 1")
        if kind == "own":
            data.files.append(path := f"own/{{day}}/{name}.csv")
            data.own.append(path)
            return AddLine(name, path, f"7,{name} of day {{day}}{self._stamp() or ''}")
        source = self._source(data)
        table = self._table_to_change(data)
        mode = self._chance.choice(["append", "replace"])
        return self._load(self._input() if f" {table} " in source else source, table, mode)

    def _loop(self, query, body, data):
        then = [self._insert(self._new_table(data), "{count} items")] if self._maybe(0.4) else []
        return Each(self._name("each"), query, body, self._chance.choice([1, 3]), then)

    def _each(self, data, _depth, _is_guarded):
        self.reads_listed = True
        source, table = "input/{day}/{item}.csv", self._table_to_change(data)
        body = [self._load(source, table, "append")]
        if self._maybe(0.3):
            between = f"work/{{day}}/{self._name('f')}-{{item}}.csv"
            body = [Copy(self._name("export"), source, between), self._load(between, table, "append")]
        elif self._maybe(0.4):
            body.append(self._insert(self._table_to_change(data), "{item}"))
        return self._loop("select name from listed order by name", body, data)

    def _queue(self, data, _depth, _is_guarded):
        """A loop that changes the table which its items came from."""
        queue = self._name("queue")
        self.tables[queue] = False
        done = self._chance.choice([f"update {queue} set stamp = 'done'", f"delete from {queue}"])
        body = [
            self._load("input/{day}/{item}.csv", self._table_to_change(data), "append"),
            Statement(self._name("done"), f"{done} where id = {{day}} and name = '{{item}}'"),
        ]
        self._chance.shuffle(body)
        return self._loop(f"select name from {queue} where id = {{day}} and stamp is null", body, data)

    def _independent(self, data, depth, is_guarded):
        branches = [data.for_branch(), data.for_branch()]
        steps = [self._some(branch, depth, is_guarded) for branch in branches]
        data.join(branches)
        return steps

    def _some(self, data, depth, is_guarded):
        return self._sequence(data, self._chance.randint(1, 2), depth, is_guarded=is_guarded)

    def _gather(self, data, depth, is_guarded):
        return Gather(self._name("branch"), self._independent(data, depth, is_guarded))

    def _child(self, data, depth, is_guarded):
        name = f"{self.name}_{self._name('child')}"
        return Child(name, self._some(data, depth, is_guarded), not self.is_json and self._maybe(0.25))

    def _fallback(self, data, _depth, _is_guarded):
        name, table = self._name("first"), self._table_to_change(data)
        first = Copy(name, f"late/{{day}}/{name}.csv", table)
        self.fallbacks.append(fallback := Fallback(first, self._load(self._input(), table, "append")))
        return fallback

    def _handled(self, data, depth, _is_guarded):
        log = Statement(self._name("handler"), "insert into log values ('{run.id} {run.now.timestamp()}')")
        notify = Notify(self._name("handler"))
        handler = [log] if self.is_json else self._chance.choice([[log], [notify], [log, notify]])
        return Handled(self._name("try"), self._some(data, depth, True), handler, always=self._maybe(0.3))

    def _staged(self, data, _depth, _is_guarded):
        self.may_ask = True
        source, final = self._source(data), self._table_to_change(data)
        if self._maybe(0.3):
            staging = f"work/{self._chance.choice(['shared', '{day}'])}/{self._name('staging')}.csv"
            body = [Copy(self._name("export"), source, staging), self._load(staging, final, "append")]
            clean = Delete(self._name("clean"), staging)
        else:
            self.tables[staging := self._name("staging")] = False
            fill = self._load(source, staging, self._chance.choice(["append", "replace"]))
            publish = f"insert into {final} select * from {self._read(staging)}"
            emptied = f"delete from {final}; " * self._maybe(0.5)
            body = [fill, Statement(self._name("publish"), emptied + publish)]
            clean = Statement(self._name("clean"), f"delete from {staging}")
        return Handled(self._name("try"), body, [clean], always=self._maybe(0.75))

    def _collected(self, data, depth, _is_guarded):
        if self._maybe(0.75):
            return Collected(self._name("failures"), self._independent(data, depth, True))
        self.may_ask = self.reads_other_days = True
        return Collected(self._name("failures"), [self._some(data, depth, True) for _ in range(2)])
