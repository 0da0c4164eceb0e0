"""Where the sealing key is: in a setting, else in the user's key file, and as a last resort in the store."""

import logging
import os
import secrets
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from headrace.core.errors import Fail, Transient
from headrace.core.settings import on_azure, project_folder
from headrace.http.app_settings import setting
from headrace.state import state
from headrace.state.sqlite import SqliteState

KEY_SETTING = "HEADRACE_SEALING_KEY"
FILE_SETTING = "HEADRACE_SEALING_KEY_FILE"
_FILE_NAME = "sealing.key"
_KEY_BLOB = "keys/sealing"
_DECIDING = (FILE_SETTING, "HEADRACE_PROJECT", "HEADRACE_STATE", "HEADRACE_STATE_NAME")

_log = logging.getLogger("headrace.host")

type _Situation = tuple[str | None, ...]


def current() -> bytes:
    """The key to seal with. It is made on first use."""
    return _given() or _default(_situation())


def existing() -> Iterator[bytes]:
    """Each key that a value may have been sealed with. None is made, so that a lost one can be put back."""
    if given := _given():
        yield given
    known = _found(_situation())
    tried = list(known)  # Another thread may add a key meanwhile, which this one has yet to try.
    yield from tried
    for key in _read_all():  # Another process may have made one since the last look.
        if key not in known:
            known.append(key)
        if key not in tried:
            yield key


def in_files() -> Iterator[bytes]:
    """The keys in those key files that can be read."""
    for file in _files():
        with suppress(OSError):
            if key := file.read_bytes().strip():
                yield key


def none_fits() -> Fail:
    changed = KEY_SETTING if _given() or on_azure() else f"the key file {_files()[0]} or {KEY_SETTING}"
    return Fail(
        f"A stored secret cannot be opened: {changed} has changed or is gone. Restore it.", "WrongSealingKey"
    )


def _given() -> bytes | None:
    try:
        key = setting(KEY_SETTING)
    except Fail as failure:
        if not on_azure():
            raise
        # A new role on a vault takes minutes to work. Runs in flight wait for it instead of failing.
        raise Transient(f"{KEY_SETTING} cannot be read. {failure.message}", failure.code) from None
    return key.encode() if key else None


def _situation() -> _Situation:
    """What the choice of a key depends on. A process that runs tests opens many projects."""
    return tuple(map(os.environ.get, _DECIDING))


@lru_cache(maxsize=64)
def _found(_situation: _Situation) -> list[bytes]:
    return []


def _read_all() -> Iterator[bytes]:
    yield from in_files()
    if stored := state().get_blob(_KEY_BLOB):
        yield stored


@lru_cache(maxsize=64)
def _default(situation: _Situation) -> bytes:
    # Other machines may share any store but SQLite, and they would each make a key file of their own.
    key = _from_file() if setting(FILE_SETTING) or isinstance(state(), SqliteState) else _from_store()
    _found(situation).insert(0, key)
    return key


def _from_store() -> bytes:
    _log.warning(
        "The sealing key is kept in the same store as the secrets that it protects. Set %s to a long "
        "random text, on Azure as a Key Vault reference.",
        KEY_SETTING,
    )
    while (key := state().get_blob(_KEY_BLOB)) is None:
        state().add_blob(_KEY_BLOB, os.urandom(32))
    return key


def _files() -> list[Path]:
    """The paths for a key file, best first."""
    if chosen := setting(FILE_SETTING):
        return [project_folder() / os.path.expanduser(chosen)]  # noqa: PTH111
    beside_hub = project_folder() / ".headrace" / _FILE_NAME
    folder = os.environ.get("APPDATA" if sys.platform == "win32" else "XDG_CONFIG_HOME", "")
    try:
        configuration = Path(folder) if Path(folder).is_absolute() else Path.home() / ".config"
    except RuntimeError:  # A service's user may have no home.
        return [beside_hub]
    return [configuration / "headrace" / _FILE_NAME, beside_hub]


def _from_file() -> bytes:
    problems: list[str] = []
    for file in _files():
        try:
            key = _read_or_make(file)
        except OSError as error:
            problems.append(f"{file} ({error.strerror})")
            continue
        if problems:
            _log.warning(
                "The sealing key cannot be kept in %s, so it is in %s, and a copy of that folder opens the "
                "secrets in it. Set %s or %s to keep it apart.",
                *(problems[0], file, FILE_SETTING, KEY_SETTING),
            )
        return key
    raise Fail(
        f"The sealing key cannot be kept in {' or '.join(problems)}. Set {FILE_SETTING} to a path that can "
        f"be written, or {KEY_SETTING} to a long random text.",
        "NoSealingKey",
    )


def _read_or_make(file: Path) -> bytes:
    if not file.exists():
        _make(file)
    if not (key := file.read_bytes().strip()):
        raise Fail(
            f"The key file {file} is empty. Restore it, or delete it to get a new key.", "NoSealingKey"
        )
    return key


def _make(file: Path) -> None:
    """The file appears whole and only its owner can read it. Of several processes, the first wins."""
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=file.parent, prefix=".") as draft:
        draft.write(secrets.token_hex(32) + "\n")
        draft.flush()
        os.fsync(draft.fileno())
        with suppress(FileExistsError):
            os.link(draft.name, file)  # Unlike a rename, it never replaces a key that is in use.
    if sys.platform != "win32":  # What is sealed with it must not outlive it in a power cut.
        for folder in (file.parent, file.parent.parent):
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
