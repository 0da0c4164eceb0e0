"""Finds the line of the user's code that an error message should name.

Throughout the engine, a `place` is such a line, written as `folder/file.py:12`.
"""

import sys
import sysconfig
import traceback
from functools import cache
from pathlib import Path
from types import FrameType

_MACHINERY = str(Path(__file__).parents[2])
_LIBRARIES = (_MACHINERY, sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), "<")


@cache
def _short(filename: str) -> str:
    return "/".join(Path(filename).parts[-2:])


def caller(outermost: FrameType | None) -> str | None:
    """Where pipeline code called into the engine, or None if the engine called itself.

    `outermost` is the frame of the running branch's coroutine. What called that is the host's code.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if not frame.f_code.co_filename.startswith(_MACHINERY):
            return f"{_short(frame.f_code.co_filename)}:{frame.f_lineno}"
        frame = None if frame is outermost else frame.f_back
    return None


def origin(error: BaseException) -> str | None:
    """The innermost line outside libraries that the error passed through."""
    lines = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    own = [(filename, line) for filename, line in lines if not filename.startswith(_LIBRARIES)]
    return f"{_short(own[-1][0])}:{own[-1][1]}" if own else None


def described(error: BaseException) -> str:
    """An unexpected exception in one line, with its place."""
    place = origin(error)
    return f"{type(error).__name__}: {error}" + (f" (at {place})" if place else "")


def came_from_asyncio(error: BaseException) -> bool:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return bool(frames) and frames[-1].f_globals.get("__name__", "").startswith("asyncio.")
