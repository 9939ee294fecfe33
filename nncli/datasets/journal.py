"""The record of which files are done, from which an interrupted run resumes."""

import json
import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from nncli.errors import BadData, BadState, OpFailed

JOURNAL = ".nncli-progress"
# An exclusive lock keeps a second run out. WAL makes a commit cheap, and safe from a kill.
SCHEMA = """
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    PRAGMA cache_size = -256;
    BEGIN EXCLUSIVE;
    CREATE TABLE IF NOT EXISTS settings (fingerprint TEXT);
    CREATE TABLE IF NOT EXISTS records (name BLOB PRIMARY KEY, record TEXT, done INTEGER);
    COMMIT;
"""


class JournalEntry(NamedTuple):
    name: str
    stamp: str  # tells whether the file has changed since
    top: Sequence[tuple[int, float]] = ()
    seconds: float | None = None
    error: str | None = None
    fix: str = ""
    answer: str | None = None
    answer_fingerprint: str = ""  # of the options that the answer and any picture came from
    has_picture: bool = False
    output_bytes: int = 0
    scores: str | None = None  # the output that `top` ranks


class Journal:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def get(self, name: str) -> JournalEntry | None:
        query = "SELECT record FROM records WHERE name = ?"
        row = self._database.execute(query, [os.fsencode(name)]).fetchone()
        return None if row is None else JournalEntry(*json.loads(row[0]))

    def put(self, record: JournalEntry) -> None:
        row = os.fsencode(record.name), json.dumps(record), record.error is None
        self._database.execute("REPLACE INTO records VALUES (?, ?, ?)", row)

    def names(self) -> Iterator[str]:
        return (os.fsdecode(name) for (name,) in self._database.execute("SELECT name FROM records"))

    def clear(self) -> None:
        self._database.execute("DELETE FROM records")

    def require_settings(self, fingerprint: str, folder: Path) -> None:
        """Refuses to mix results of different settings."""
        has_results = self._database.execute("SELECT 1 FROM records WHERE done").fetchone()
        earlier = self._database.execute("SELECT fingerprint FROM settings").fetchone()
        if has_results and earlier != (fingerprint,):
            raise BadData(
                f"{folder} holds results of another model, other devices or other options",
                "use --restart to delete them and begin again, or choose another --output",
            )
        self._database.execute(
            "REPLACE INTO settings (rowid, fingerprint) VALUES (1, ?)", [fingerprint]
        )


@contextmanager
def open_journal(folder: Path) -> Iterator[Journal]:
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / JOURNAL
    try:
        with closing(sqlite3.connect(path, timeout=0, isolation_level=None)) as database:
            database.executescript(SCHEMA)
            yield Journal(database)
    except sqlite3.Error as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise BadState(f"another run is writing to {folder}") from error
        damaged = error.sqlite_errorcode in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT)
        raise OpFailed(f"{path}: {error}", "delete it to begin again" if damaged else "") from error
