"""What the two property tests share."""

import os


def seeds(count):
    """The seeds of a long run. A failure names its seed, and a count of 1 then repeats just that case."""
    first = int(os.environ.get("HEADRACE_PROPERTY_SEED", "1000"))
    return range(first, first + int(os.environ.get("HEADRACE_PROPERTY_COUNT", count)))


def use_shards_of_two(monkeypatch):
    from headrace.engine.loops import sizes

    for name in ("LONGEST_UNSHARDED", "LEAF", "SEQUENTIAL_LEAF"):
        monkeypatch.setattr(sizes, name, 2)


def indented(lines):
    return [f"    {line}" for text in lines for line in text.splitlines()]
