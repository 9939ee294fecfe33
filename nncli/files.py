"""Reading files, and writing them without leaving half of one or replacing a source."""

import errno
import mmap
import os
import stat
import sys
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from io import BufferedReader, BytesIO
from pathlib import Path
from typing import BinaryIO

from nncli import limits
from nncli.errors import BadData, NnapiError, OpFailed

PathLike = str | os.PathLike[str]

PARTIAL_FILES = ".nncli-*.partial"  # the names of files that are still being written
_SMALL_BYTES = 2**20  # copying this much costs no more than mapping it

# The files that the current command reads, each with the name that it was given by.
_sources: ContextVar[dict[tuple[int, ...], str] | None] = ContextVar("sources", default=None)
Watcher = Callable[[Path, memoryview], None]
_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


@contextmanager
def reading(path: PathLike) -> Iterator[None]:
    """Puts the file's name on whatever goes wrong while it is read."""
    try:
        yield
    except OSError as error:
        is_missing = isinstance(error, FileNotFoundError)  # Windows has several wordings for it
        cause = os.strerror(errno.ENOENT) if is_missing else error.strerror or error
        refusal = BadData(str(cause))
        refusal.locate(str(path))
        raise refusal from error
    except NnapiError as error:
        error.locate(str(path))
        raise


def read_file(path: PathLike) -> memoryview:
    """A read-only copy of the file's bytes, for content that outlives the call."""
    return _content(path, limits.FILE_BYTES)


def map_file(path: PathLike) -> memoryview:
    """The file's bytes. Unless it is small, they are read from the disk only as they are used.

    The file must not be overwritten in place while any slice of them is in use.
    """
    return _content(path, _SMALL_BYTES)


def _content(path: PathLike, most_copied: int) -> memoryview:
    """Copies or maps a file. Its content starts at a page boundary, and so keeps its alignment."""
    status = Path(path).stat()
    if not stat.S_ISREG(status.st_mode):
        raise BadData("not a regular file")
    if status.st_size == 0:
        raise BadData("the file is empty")
    if status.st_size > limits.FILE_BYTES:
        raise BadData(f"the file has {status.st_size:,} bytes; the limit is {limits.FILE_BYTES:,}")
    protect_source(path)
    with Path(path).open("rb") as file:
        content = (_copy if status.st_size <= most_copied else _map)(file, status.st_size)
    if watcher := _watcher.get():
        watcher(Path(path), content)
    return content


@contextmanager
def watching_reads(watcher: Watcher) -> Iterator[None]:
    """Within this block, `watcher` is shown what `read_file` and `map_file` read."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def aligned_copy(data: bytes | bytearray | memoryview) -> memoryview:
    """A read-only copy of some bytes, as `read_file` would give them."""
    return _copy(BytesIO(data), memoryview(data).nbytes)


def _copy(file: BufferedReader | BytesIO, size: int) -> memoryview:
    import numpy as np

    try:
        memory = np.empty(size + mmap.PAGESIZE, np.uint8)
    except MemoryError:
        raise OpFailed(f"there is not enough memory to hold its {size:,} bytes") from None
    content = memory[-memory.ctypes.data % mmap.PAGESIZE :][:size].data
    return content[: file.readinto(content)].toreadonly()


def _map(file: BufferedReader, size: int) -> memoryview:
    if sys.platform == "win32":
        return memoryview(mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ))
    # Before Python 3.13, the mmap module keeps a descriptor open for as long as the mapping lives.
    import ctypes
    from ctypes import c_int, c_long, c_size_t, c_ssize_t

    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.argtypes = c_ssize_t, c_size_t, c_int, c_int, c_int, c_long
    libc.mmap.restype = c_ssize_t
    address = libc.mmap(0, size, mmap.PROT_READ, mmap.MAP_SHARED, file.fileno(), 0)
    if address == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    pages = (ctypes.c_ubyte * size).from_address(address)
    weakref.finalize(pages, libc.munmap, c_ssize_t(address), c_size_t(size)).atexit = False
    return memoryview(pages).cast("B").toreadonly()


@contextmanager
def protecting_sources() -> Iterator[None]:
    """Within this block, `write_atomically` refuses to replace a file that has been read."""
    token = _sources.set({})
    try:
        yield
    finally:
        _sources.reset(token)


def protect_source(path: PathLike) -> None:
    """Marks a file as a source, if it exists. `read_file` and `map_file` do so themselves."""
    if (sources := _sources.get()) is not None and (identity := file_identity(path)):
        sources.setdefault(identity, str(path))


def release_source(path: PathLike) -> None:
    """Allows a file that has been read to be replaced."""
    if sources := _sources.get():
        sources.pop(file_identity(path), None)


def refuse_source(target: PathLike) -> None:
    """Raises if replacing or deleting `target` would destroy a source, under any of its names."""
    if source := (_sources.get() or {}).get(file_identity(target)):
        subject = "the output" if Path(source) == Path(target) else f"writing {target}"
        raise BadData(
            f"{subject} would overwrite {source}, which the command reads",
            "choose another name for the output",
        )


def crc32(chunks: Iterable[bytes | bytearray | memoryview]) -> int:
    checksum = 0
    for chunk in chunks:
        checksum = zlib.crc32(chunk, checksum)
    return checksum


def file_identity(path: PathLike) -> tuple[int, ...]:
    """Identifies a file. Its size and time help where inode numbers are missing or reused."""
    try:
        status = Path(path).stat()
    except (OSError, ValueError):
        return ()
    is_file = stat.S_ISREG(status.st_mode)
    return (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns) if is_file else ()


def real_path(path: PathLike) -> Path:
    """Like `Path.resolve`, which before Python 3.13 raises RuntimeError on a loop of links."""
    return Path(os.path.realpath(path))


@contextmanager
def write_atomically(path: PathLike, durable: bool = True) -> Iterator[BinaryIO]:
    """Opens a temporary file, which replaces `path` only once it is complete.

    Unless it is `durable`, a power failure may still damage it, so its reader must check it.
    """
    refuse_source(path)
    target = real_path(path)
    partial = target.parent / PARTIAL_FILES.replace("*", os.urandom(8).hex())
    try:
        old_mode = None
        with suppress(FileNotFoundError):
            old_mode = target.stat().st_mode
        if old_mode is not None and not stat.S_ISREG(old_mode):
            raise OpFailed(f"cannot write {path}: it is not a regular file")
        try:
            with partial.open("xb") as file:
                if old_mode is not None:
                    with suppress(OSError):  # some file systems have no modes
                        partial.chmod(stat.S_IMODE(old_mode))
                yield file
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise OpFailed(f"cannot write {path}: {error.strerror or error}") from error
