"""Time and peak memory of file copies at two sizes, to show that one is linear and the other flat.

    python -m benchmarks.large_files [--rows 1000000 10000000] [--megabytes 200 2048] [--pandas PYTHON]

Each copy is a process of its own, timed after its imports. `--pandas` names a Python that has pandas
and pyarrow, which then does the same conversions at the smallest size.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import as_step, in_child, print_table, report

CONVERSIONS = [("csv", "parquet"), ("csv", "jsonl"), ("parquet", "csv"), ("jsonl", "csv"), ("csv", "csv.gz")]


def write_csv(path: Path, rows: int) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write("id,customer,address,price,day,code,active,note\r\n")
        file.writelines(
            f'{n},Zoë {n * 7919 % 99991},"{n % 977} High St, Leeds",{n * 37 % 99999 / 100},'
            f"2024-{n % 12 + 1:02}-{n % 28 + 1:02},{n % 9999:06},{n % 3 == 0},{'' if n % 5 else 'urgent'}\r\n"
            for n in range(rows)
        )


def with_headrace(kind: str, source: str, source_connection: str, sink: str, sink_connection: str) -> None:
    from activities import copy
    from headrace import Files
    from headrace.formats.known import format_of

    if kind == "rows":
        import pyarrow.parquet  # noqa: F401

        import headrace.transfer.columns  # noqa: F401
    format = format_of(source, None) if kind == "rows" else None
    with as_step():
        report(
            lambda: copy.function(
                Files(source, format, source_connection), Files(sink, None, sink_connection)
            )
        )


def with_pandas(source: str, sink: str) -> None:
    import pandas as pd
    import pyarrow.parquet  # noqa: F401

    def convert() -> None:
        if source.endswith("csv"):
            frame = pd.read_csv(source, dtype=str)
        else:
            frame = (
                pd.read_json(source, lines=True, dtype=False)
                if source.endswith("jsonl")
                else pd.read_parquet(source)
            )
        if sink.endswith("parquet"):
            frame.to_parquet(sink)
        elif sink.endswith("jsonl"):
            frame.to_json(sink, orient="records", lines=True)
        else:
            frame.to_csv(
                sink,
                index=False,
                compression={"method": "gzip", "compresslevel": 1} if "gz" in sink else None,
            )

    report(convert)


def main() -> None:
    from tests.support.azurite import Azurite

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="*", default=[1_000_000, 10_000_000])
    parser.add_argument("--megabytes", type=int, nargs="*", default=[200, 2048])
    parser.add_argument("--pandas", metavar="PYTHON")
    options = parser.parse_args()
    results = []

    def measure(work: str, size: str, *arguments: object, python: str = sys.executable) -> None:
        taken, processor, peak = in_child("benchmarks.large_files", *arguments, python=python)
        results.append((work, size, f"{taken:.2f}", f"{processor:.2f}", f"{peak:.0f}"))
        print(*results[-1], file=sys.stderr)

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name) / "data"
        folder.mkdir()
        os.environ["DISK"] = Path(name).as_uri()
        for rows in options.rows:
            write_csv(folder / "a.csv", rows)
            for first, second in CONVERSIONS:
                source, sink = f"a.{first}", f"{'b' if second == 'csv' else 'a'}.{second}"
                work = f"{first} to {second}"
                measure(
                    work,
                    f"{rows:,} rows",
                    "--child",
                    "rows",
                    f"data/{source}",
                    "disk",
                    f"data/{sink}",
                    "disk",
                )
                if options.pandas and rows == min(options.rows):
                    paths = folder / source, folder / f"pandas.{second}"
                    measure(f"{work}, pandas", f"{rows:,} rows", "--peer", *paths, python=options.pandas)
        for file in folder.iterdir():
            file.unlink()
        with Azurite(Path(name) / "azurite") as azurite:
            os.environ["BLOB"] = azurite.connection_string
            for megabytes in options.megabytes:
                with (folder / "a.bin").open("wb") as out:
                    out.writelines([os.urandom(1 << 20)] * megabytes)
                for first, second, source, sink in (
                    ("disk", "disk", "a", "b"),
                    ("disk", "blob", "a", "a"),
                    ("blob", "blob", "a", "b"),
                    ("blob", "disk", "b", "b"),
                ):
                    arguments = ("bytes", f"data/{source}.bin", first, f"data/{sink}.bin", second)
                    measure(f"bytes, {first} to {second}", f"{megabytes:,} MB", "--child", *arguments)
    print_table(
        ("Copy", "Size", "Seconds", "Processor seconds", "Peak MB"),
        sorted(results, key=lambda result: result[0]),
    )


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--child", *arguments]:
            with_headrace(*arguments)
        case ["--peer", *arguments]:
            with_pandas(*arguments)
        case _:
            main()
