"""The files and tables of a planned pipeline, set up and read without Headrace's own code."""

import re
import shutil
import sqlite3
from collections import Counter
from contextlib import closing

from tests.engine.rerun_generator import DAYS, LISTED

_STAMP = re.compile(r"~(id|time|now)-(\w+)-([^~]*)~")


class Data:
    def __init__(self, project, plan):
        self._plan = plan
        self._storage, self._database = project / ".headrace/storage", project / ".headrace/sql.db"

    def sql(self, script):
        with closing(sqlite3.connect(self._database, timeout=30)) as connection:
            connection.executescript(f"pragma synchronous = off; begin; {script}; commit")

    def put(self, path, day):
        file = self._storage / path.format(day=day)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("id,name\n" + "".join(f"{id},{file.stem}{id} of day {day}\n" for id in (1, 2)))

    def reset(self):
        shutil.rmtree(self._storage, ignore_errors=True)
        for day in DAYS:
            for name in LISTED:
                self.put(f"input/{{day}}/{name}.csv", day)
            for inbox in self._plan.inboxes:
                self.put(f"{inbox}x.csv", day)
                self.put(f"{inbox}y.csv", day)
        tables = {
            "source": (
                "day, id, name",
                [(day, id, f"row {id} of day {day}") for day in DAYS for id in (1, 3)],
            ),
            "listed": ("name", [(name,) for name in LISTED]),
            "total": ("n", [(0,)]),
            "log": ("line", []),
        }
        for name, has_key in self._plan.tables.items():
            queued = [(day, item, None) for day in DAYS for item in LISTED]
            old = [(1, "from last week", None)]
            rows = {"queue": queued, "staging": [], "t": old}[name.rstrip("0123456789")]
            tables[name] = (f"id integer {'primary key' * has_key}, name text, stamp text", rows)
        script = []
        for name, (columns, rows) in tables.items():
            script += [f"drop table if exists {name}", f"create table {name} ({columns})"]
            for row in rows:
                values = ", ".join("null" if value is None else repr(value) for value in row)
                script.append(f"insert into {name} values ({values})")
        self.sql(";".join(script))

    def read(self):
        """Every line of every file, and every row but the log's, in no order."""
        found = Counter()
        for file in self._storage.rglob("*"):
            path = file.relative_to(self._storage).as_posix()
            if file.is_file() and not path.startswith("late/"):
                found.update(f"{path}: {line}" for line in file.read_text().splitlines() or [""])
        with closing(sqlite3.connect(self._database, timeout=30)) as connection:
            for table in ("source", "listed", "total", *self._plan.tables):
                found.update(f"{table}: {row}" for row in connection.execute(f"select * from {table}"))
        return found


def comparable(data):
    """With a number for each id and time. Two readings of `run.now` may be equal by chance, so get none."""
    numbers = {}

    def number(found):
        kind, label, value = found.groups()
        return f"~{label} {kind} {'' if kind == 'now' else numbers.setdefault(value, len(numbers))}~"

    def masked(line):
        return _STAMP.sub(r"\1 \2", line)

    # A line that differs from another only in its ids gets its place from those that have a number by then.
    alike = Counter(map(masked, data))
    ordered = sorted(data.elements(), key=lambda line: (alike[masked(line)], masked(line), line))
    return Counter(_STAMP.sub(number, line) for line in ordered)
