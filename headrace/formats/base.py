"""What the readers of all formats share: a file to open, and errors that name it."""

import io
import shutil
import tempfile
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from typing import IO

from headrace.core.errors import Fail
from headrace.rows.source import Chunk, Reader

type Opener = Callable[[], AbstractContextManager[IO[bytes]]]

LONGEST_ROW = 64 << 20
"""In characters. Past it, a stray quote would otherwise pull the whole file into memory."""
BUFFER_SIZE = 1 << 20


class FileReader[F](Reader):
    def __init__(self, open_stream: Opener, name: str, format: F) -> None:
        self.open = open_stream
        self.name = name
        self.format = format

    def raw_chunks(self) -> Generator[Chunk]:
        """Chunks that need not agree on their types; none at all when the file has no columns."""
        from headrace.rows.records import chunks_of

        with closing(self.records()) as records:
            yield from chunks_of(records, self.name)

    @contextmanager
    def open_text(self, encoding: str) -> Iterator[IO[str]]:
        require_encoding(encoding)
        with self.open() as stream:
            try:
                yield io.TextIOWrapper(stream, encoding, newline="")
            except UnicodeError as error:
                raise Fail(
                    f"{self.name} is not {encoding} text ({getattr(error, 'reason', error)}). Give its "
                    f'encoding, such as {type(self.format).__name__}(encoding="cp1252") or "utf-16".',
                    "InvalidEncoding",
                ) from None


def require_encoding(encoding: str) -> None:
    try:
        "".encode(encoding)
    except LookupError:
        raise Fail(
            f'There is no text encoding called {encoding!r}. Use a name such as "utf-8" or "cp1252".',
            "InvalidEncoding",
        ) from None


@contextmanager
def seekable(open_stream: Opener) -> Iterator[IO[bytes]]:
    """The stream, by way of a temporary file if it cannot jump about by itself."""
    with open_stream() as stream:
        # Decompressing streams claim to seek, but do it by starting again from the top.
        if isinstance(stream, io.BufferedReader | io.BytesIO) and stream.seekable():
            yield stream
            return
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(stream, copy, BUFFER_SIZE)
            copy.seek(0)
            yield copy
