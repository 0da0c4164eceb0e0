"""Compressed streams and zip archives."""

import bz2
import gzip
import io
import zipfile
import zlib
from collections.abc import Buffer, Iterator
from contextlib import contextmanager
from typing import IO, cast

from headrace.core.errors import Fail
from headrace.datasets.formats import Compression
from headrace.formats.base import BUFFER_SIZE, Opener, seekable

SUFFIXES: dict[str, str] = {"gzip": ".gz", "bzip2": ".bz2", "deflate": ".deflate", "zip": ".zip", "none": ""}
MOST_MEMBERS = 100_000
# Level 1 is several times quicker than the default, for files about a fifth larger.
_LEVEL = 1


def compression_of(name: str, given: Compression | None) -> Compression:
    if given is not None and given not in SUFFIXES:
        raise Fail(f"There is no compression {given!r}. Use one of {', '.join(SUFFIXES)}.", "InvalidDataset")
    return given or cast(
        Compression, next(kind for kind, end in SUFFIXES.items() if name.lower().endswith(end))
    )


def without_suffix(name: str, compression: Compression) -> str:
    suffix = SUFFIXES[compression]
    return name[: -len(suffix)] if suffix and name.lower().endswith(suffix) else name


@contextmanager
def _naming_damage(name: str, compression: str) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile) as error:
        if getattr(error, "errno", None):  # The disk's trouble, not the file's.
            raise
        raise Fail(
            f"{name} is damaged or is not {compression} data ({error}). "
            'If it is not compressed, say compression="none".',
            "InvalidCompression",
        ) from None


@contextmanager
def decompressed(open_stream: Opener, name: str, compression: Compression) -> Iterator[IO[bytes]]:
    with open_stream() as stream:
        if compression == "none":
            yield stream
            return
        with _naming_damage(name, compression):
            if compression == "deflate":
                yield io.BufferedReader(_Inflater(stream), BUFFER_SIZE)
            else:
                with gzip.open(stream) if compression == "gzip" else bz2.open(stream) as unpacked:
                    yield cast(IO[bytes], unpacked)


@contextmanager
def compressing(out: IO[bytes], member: str, compression: Compression) -> Iterator[IO[bytes]]:
    """Nothing in the output depends on the time, so a repeat writes the same bytes."""
    if compression == "none":
        yield out
    elif compression == "zip":
        with zipfile.ZipFile(out, "w") as archive, add_member(archive, member) as packed:
            yield packed
    elif compression == "gzip":
        with gzip.GzipFile("", "wb", _LEVEL, out, mtime=0) as zipped:
            yield cast(IO[bytes], zipped)
    else:
        with bz2.open(out, "wb") if compression == "bzip2" else _Deflater(out) as stream:
            yield cast(IO[bytes], stream)


def add_member(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    member = zipfile.ZipInfo(name)
    member.compress_type, member.compress_level = zipfile.ZIP_DEFLATED, _LEVEL
    return archive.open(member, "w", force_zip64=True)


@contextmanager
def open_archive(open_stream: Opener, name: str) -> Iterator[dict[str, Opener]]:
    """The files of a zip archive by name, without the folders and the extras that macOS adds."""
    with seekable(open_stream) as stream, _naming_damage(name, "zip"), zipfile.ZipFile(stream) as archive:
        if len(archive.infolist()) > MOST_MEMBERS:
            raise Fail(f"{name} holds more than {MOST_MEMBERS:,} files. Split it.", "ArchiveTooLarge")
        members: dict[str, Opener] = {}
        for member in archive.infolist():
            path = member.filename.replace("\\", "/")
            if path.endswith(("/", ".DS_Store")) or path.startswith("__MACOSX/"):
                continue
            if path in members or path.startswith("/") or ".." in path.split("/"):
                problem = "is in it twice" if path in members else "would land outside the folder"
                raise Fail(f"{name} is not unpacked, because {path!r} {problem}.", "InvalidArchive")
            members[path] = _member_opener(archive, member, name)
        yield members


def _member_opener(archive: zipfile.ZipFile, member: zipfile.ZipInfo, name: str) -> Opener:
    @contextmanager
    def open_member() -> Iterator[IO[bytes]]:
        try:
            stream = archive.open(member)
        except RuntimeError as error:  # A password, or a method that Python lacks.
            reason = "it needs a password" if member.flag_bits & 1 else str(error)
            raise Fail(
                f"{member.filename} in {name} cannot be unpacked: {reason}.", "InvalidArchive"
            ) from None
        with stream, _naming_damage(name, "zip"):
            yield stream

    return open_member


class _Inflater(io.RawIOBase):
    """Bare deflate data, as .NET writes it, for which the standard library has no file class."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._state = zlib.decompressobj(-zlib.MAX_WBITS)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer) -> int:
        view = memoryview(buffer)
        while not self._state.eof:
            packed = self._state.unconsumed_tail or self._stream.read(BUFFER_SIZE)
            if data := self._state.decompress(packed, len(view)):
                view[: len(data)] = data
                return len(data)
            if not packed and not self._state.eof:
                raise EOFError("it ends too soon")
        return 0


class _Deflater(io.RawIOBase):
    def __init__(self, out: IO[bytes]) -> None:
        self._out = out
        self._state = zlib.compressobj(_LEVEL, wbits=-zlib.MAX_WBITS)

    def writable(self) -> bool:
        return True

    def write(self, data: Buffer) -> int:
        self._out.write(self._state.compress(data))
        return memoryview(data).nbytes

    def close(self) -> None:
        if not self.closed:
            super().close()
            self._out.write(self._state.flush())
