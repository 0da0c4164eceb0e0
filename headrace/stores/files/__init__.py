"""Files in any file store. To add a store, subclass `FileStore`."""

from headrace.stores.files.base import Changed, Entry, FileStore

__all__ = ["Changed", "Entry", "FileStore"]
