"""The user's cache of compiled code and imported models."""

import hashlib
import math
import os
import struct
import sys
import time
from contextlib import suppress
from pathlib import Path

from nncli import limits
from nncli.errors import NnapiError
from nncli.files import PARTIAL_FILES, PathLike, crc32, map_file, release_source, write_atomically

_CHECKSUM = struct.Struct("<I")
_ABANDONED_SECONDS = 600  # a partial file this old was left by a process that was killed
_OVERFLOW = 1 / 64  # the share by which a process may pass the capacity
_added: dict[Path, float] = {}  # bytes, since this process last evicted from each folder


def default_folder() -> Path:
    if folder := os.environ.get("NNCLI_CACHE_DIR"):
        return Path(folder)
    if sys.platform == "win32":
        base = os.environ.get("LOCALAPPDATA") or "~/AppData/Local"
    elif sys.platform == "darwin":
        base = "~/Library/Caches"
    else:
        base = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.path.expanduser(base), "nncli")  # noqa: PTH111 (pathlib raises without a home)


class DiskCache:
    """One file per entry, replaced atomically. Any failure only means doing the work again."""

    def __init__(self, folder: PathLike | None = None, capacity: int = limits.CACHE_BYTES) -> None:
        self._folder = default_folder() if folder is None else Path(folder)
        self._capacity = capacity

    def get(self, key: bytes) -> memoryview | None:
        """The content, mapped from the start of a page."""
        path = self._path(key)
        try:
            entry = map_file(path)
        except (OSError, NnapiError):
            return None
        content, checksum = entry[: -_CHECKSUM.size], entry[-_CHECKSUM.size :]
        if checksum != _checksum(key, content):
            return None
        with suppress(OSError):
            os.utime(path)  # eviction takes the least recently used
        return content

    def put(self, key: bytes, *parts: bytes | memoryview) -> None:
        """The content is these parts, joined."""
        if (size := sum(map(len, parts))) > self._capacity:
            return
        with suppress(OSError, NnapiError):
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            release_source(self._path(key))
            with write_atomically(self._path(key), durable=False) as file:
                file.writelines([*parts, _checksum(key, *parts)])
            # Listing a full folder takes long, so a process that adds many entries does it rarely.
            added = _added.get(self._folder, math.inf) + size
            _added[self._folder] = added
            if added > self._capacity * _OVERFLOW:
                _added[self._folder] = 0
                self._evict()

    def _path(self, key: bytes) -> Path:
        return self._folder / f"{hashlib.sha256(key).hexdigest()}.nncache"

    def _evict(self) -> None:
        doomed = [
            path
            for status, path in self._newest_first(PARTIAL_FILES)
            if status.st_mtime < time.time() - _ABANDONED_SECONDS
        ]
        total = 0
        for status, path in self._newest_first("*.nncache"):
            total += status.st_size
            if total > self._capacity:
                doomed.append(path)
        for path in doomed:
            with suppress(OSError):  # Windows keeps a file that another process has mapped
                path.unlink()

    def _newest_first(self, pattern: str) -> list[tuple[os.stat_result, Path]]:
        entries = []
        for path in self._folder.glob(pattern):
            with suppress(OSError):  # another process has just removed it
                entries.append((path.lstat(), path))
        return sorted(entries, key=lambda entry: -entry[0].st_mtime_ns)


def open_cache(setting: PathLike | bool) -> DiskCache | None:
    """`setting` is a folder, True for the user's own, or False for none."""
    if setting is False:
        return None
    return DiskCache(None if setting is True else setting)


def _checksum(*parts: bytes | memoryview) -> bytes:
    return _CHECKSUM.pack(crc32(parts))
