"""Wait until a file is there."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial

from activities.get_metadata import Metadata, get_metadata
from headrace.core import clock
from headrace.core.errors import Fail
from headrace.core.options import Duration, in_seconds
from headrace.datasets import Files
from headrace.engine.authoring.activity import built_in_activity, internal_activity
from headrace.engine.loops import until
from headrace.engine.runtime import running
from headrace.engine.runtime.continuations import continue_with
from headrace.engine.runtime.steps import TIMED_OUT
from headrace.stores.connections import local_folder, resolve
from headrace.stores.files.selection import Pattern
from headrace.triggers.unfinished import is_being_written

_SHORTEST_PAUSE = 1
_LONGEST_PAUSE = 60


@dataclass(frozen=True)
class Wanted:
    files: Files
    minimum_size: int
    empty: bool | None


@built_in_activity()
def wait_for_file(
    files: Files,
    deadline: datetime | Duration = timedelta(days=7),
    *,
    every: Duration | None = None,
    minimum_size: int = 0,
    empty: bool | None = None,
) -> Metadata:
    """Wait until `files` exists, or its pattern has a match, and describe it as `get_metadata` does.

    Args:
        deadline: A time or a duration, at which it looks once more.
        every: The pause between looks. By default it grows from a second to a minute.
        minimum_size: In bytes, for the file or for one of the pattern's matches.
        empty: For a folder, False waits until it holds something and True until it holds nothing.

    Raises:
        StepFailed: TimedOut, after the deadline.

    Example:
        await wait_for_file(Files("inbox/prices.csv"), timedelta(hours=3), minimum_size=1)
    """
    if not isinstance(files, Files):
        raise Fail(f'wait_for_file takes Files("container/name"), not {files!r}.', "InvalidDataset")
    if not isinstance(deadline, datetime):
        deadline = clock.now() + timedelta(seconds=in_seconds(deadline, "The deadline"))
    elif deadline.utcoffset() is None:
        raise Fail("The deadline needs a time zone. Make it from run.now.", "InvalidOption")
    wanted = Wanted(files, minimum_size, empty)
    pause = None if every is None else max(in_seconds(every, "every"), 0.1)
    found = look_for_file.function(wanted)
    return found if isinstance(found, Metadata) else continue_with(keep_looking, wanted, deadline, pause)


async def keep_looking(wanted: Wanted, deadline: datetime, pause: float | None) -> Metadata:
    look = partial(_look_again, wanted, running.now().timestamp(), deadline, pause)
    found = await until(look, every=0, timeout=None, name="looks")
    if isinstance(found, str):
        raise Fail(f"At {deadline:%Y-%m-%d %H:%M:%S %Z}, {wanted.files.path} {found}.", TIMED_OUT)
    return found


async def _look_again(
    wanted: Wanted, began: float, deadline: datetime, pause: float | None
) -> Metadata | str | None:
    """It leaves no steps in the record, where a week of looks would bury the others."""
    now = running.now().timestamp()
    pause = pause or min(max((now - began) / 10, _SHORTEST_PAUSE), _LONGEST_PAUSE)
    left = deadline.timestamp() - now
    await running.pause(max(0, min(pause, left)))
    found = await look_for_file(wanted)
    return found if isinstance(found, Metadata) or left <= pause else None


@internal_activity
def look_for_file(wanted: Wanted) -> Metadata | str:
    """What was waited for, or else what is lacking."""
    files, is_pattern = wanted.files, Pattern(wanted.files.path).is_wild
    found = get_metadata.function(files, children=wanted.empty is not None)
    if wanted.empty and (is_pattern or found.item_type == "Folder"):
        return "still holds something" if found.child_items else found
    if not found.exists:
        return "has no match" if is_pattern else "does not exist"
    if found.item_type == "Folder":
        return "is still empty" if wanted.empty is False and not found.child_items else found
    sizes = {item.path: item.size for item in found.child_items} or {files.path: found.size or 0}
    if max(sizes.values()) < wanted.minimum_size:
        return f"is smaller than {wanted.minimum_size:,} bytes"
    root = local_folder(resolve(files.connection, "blob"))
    if root and any(is_being_written(root / Pattern(path).base) for path in sizes):
        return "is still being written"
    return found
