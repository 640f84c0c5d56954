"""The SQLite file behind the collection form: the answers, and who is working on which caption."""

import json
import secrets
import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.files import hash_value
from fairseq_emmt.formats.meta import FORMAT_VERSIONS, check_version
from fairseq_emmt.formats.paraphrases import Entry, Paraphrase, ParaphraseSet

FILE = "collection.sqlite"
CLAIM_SECONDS = 30 * 60

# `typed` and `words` are JSON objects by operation: the text as it was sent, and in the corpus's words.
_SCHEMA = """
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS answers (
    caption TEXT NOT NULL, writer TEXT NOT NULL, split TEXT NOT NULL, image TEXT, original TEXT NOT NULL,
    typed TEXT NOT NULL, words TEXT NOT NULL, time REAL NOT NULL, UNIQUE (writer, caption)
);
CREATE TABLE IF NOT EXISTS claims (writer TEXT PRIMARY KEY, caption TEXT NOT NULL UNIQUE, expires REAL NOT NULL);
CREATE TABLE IF NOT EXISTS settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);
PRAGMA user_version = {version};
COMMIT;
"""
# The rows of `answers` that their writers have since corrected. The first correction makes this table.
_REPLACED = "CREATE TABLE IF NOT EXISTS replaced AS SELECT * FROM answers WHERE 0"


def caption_id(split: str, entry: Entry) -> str:
    """By content and not by line, so that an answer can never slip to another caption."""
    return hash_value([split, entry.image, entry.original])[:20]


class Collection:
    """Safe to share among threads. A call that has returned is on the disk."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        with self._errors():
            self._db = sqlite3.connect(path, timeout=30, isolation_level=None, check_same_thread=False)
            self._db.execute("PRAGMA synchronous = FULL")
            if version := self._db.execute("PRAGMA user_version").fetchone()[0]:
                check_version("collection", version, path)
            else:
                self._db.executescript(_SCHEMA.format(version=FORMAT_VERSIONS["collection"]))
            self._db.execute("CREATE TEMP TABLE waiting (caption TEXT NOT NULL UNIQUE)")
            # A restart offers skipped captions again, so that a slip of the finger loses none for good.
            self._db.execute("CREATE TEMP TABLE skips (writer TEXT, caption TEXT, PRIMARY KEY (writer, caption))")

    def close(self) -> None:
        with self._lock:
            self._db.close()

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise InputError(f"{self._path}: {error}") from None

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._errors(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield self._db

    def token(self) -> str:
        """The same after a restart, so that links that were sent out keep working."""
        with self._transaction() as db:
            db.execute("INSERT OR IGNORE INTO settings VALUES ('token', ?)", [secrets.token_urlsafe(24)])
            return db.execute("SELECT value FROM settings WHERE name = 'token'").fetchone()[0]

    def offer(self, captions: Iterable[str]) -> None:
        """Hand these out, in this order, except those that have an answer."""
        with self._transaction() as db:
            db.executemany("INSERT OR IGNORE INTO waiting VALUES (?)", ([caption] for caption in captions))
            db.execute("DELETE FROM waiting WHERE caption IN (SELECT caption FROM answers)")

    def claim(self, writer: str) -> str | None:
        """The writer's caption, or else the next that nobody else has. None if there is none."""
        with self._transaction() as db:
            db.execute("DELETE FROM claims WHERE expires < ? OR caption NOT IN waiting", [time.time()])
            row = db.execute("SELECT caption FROM claims WHERE writer = ?", [writer]).fetchone()
            row = (
                row
                or db.execute(
                    "SELECT caption FROM waiting WHERE caption NOT IN (SELECT caption FROM claims) "
                    "AND caption NOT IN (SELECT caption FROM skips WHERE writer = ?) ORDER BY rowid LIMIT 1",
                    [writer],
                ).fetchone()
            )
            if row:
                db.execute("REPLACE INTO claims VALUES (?, ?, ?)", [writer, row[0], time.time() + CLAIM_SECONDS])
            return row[0] if row else None

    def renew(self, writer: str, caption: str) -> None:
        """Keep the caption for someone who is typing. It writes at most once a minute."""
        with self._transaction() as db:
            expires = time.time() + CLAIM_SECONDS
            db.execute(
                "UPDATE claims SET expires = ? WHERE writer = ? AND caption = ? AND expires < ?",
                [expires, writer, caption, expires - 60],
            )
            db.execute(
                "INSERT OR IGNORE INTO claims SELECT ?, caption, ? FROM waiting WHERE caption = ?",
                [writer, expires, caption],
            )

    def skip(self, writer: str, caption: str) -> None:
        with self._transaction() as db:
            db.execute("INSERT OR IGNORE INTO skips VALUES (?, ?)", [writer, caption])
            db.execute("DELETE FROM claims WHERE writer = ? AND caption = ?", [writer, caption])

    def unskip(self, writer: str, caption: str) -> None:
        """Give up the writer's caption for one that they skipped."""
        with self._transaction() as db:
            if db.execute("DELETE FROM skips WHERE writer = ? AND caption = ?", [writer, caption]).rowcount:
                db.execute("DELETE FROM claims WHERE writer = ?", [writer])

    def add(
        self,
        writer: str,
        split: str,
        entry: Entry,
        typed: Mapping[str, str],
        words: Mapping[str, str],
        replaces: object = None,
    ) -> bool:
        """Store an answer, even if its claim has run out.

        False, with nothing stored, if this writer has another answer whose typed texts are not those in `replaces`.
        """
        caption, texts = caption_id(split, entry), (json.dumps(t, ensure_ascii=False) for t in (typed, words))
        with self._transaction() as db:
            row = [caption, writer, split, entry.image, entry.original, *texts, time.time()]
            query = "SELECT * FROM answers WHERE caption = ? AND writer = ? AND typed != ?"
            if earlier := db.execute(query, [caption, writer, row[5]]).fetchone():
                if json.loads(earlier[5]) != replaces:
                    return False
                db.execute(_REPLACED)
                db.execute("INSERT INTO replaced VALUES (?, ?, ?, ?, ?, ?, ?, ?)", earlier)
            db.execute(
                "INSERT INTO answers VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (writer, caption) "
                "DO UPDATE SET typed = excluded.typed, words = excluded.words, time = excluded.time",
                row,
            )
            db.execute("DELETE FROM waiting WHERE caption = ?", [caption])
        return True

    def last(self, writer: str) -> str | None:
        """The caption whose answer this writer saved last."""
        with self._lock, self._errors():
            query = "SELECT caption FROM answers WHERE writer = ? ORDER BY time DESC LIMIT 1"
            return next((caption for (caption,) in self._db.execute(query, [writer]).fetchall()), None)

    def typed(self, writer: str, caption: str | None) -> dict[str, str] | None:
        """This writer's answer as it was sent, if there is one."""
        with self._lock, self._errors():
            query = "SELECT typed FROM answers WHERE writer = ? AND caption = ?"
            row = self._db.execute(query, [writer, caption]).fetchone()
            return json.loads(row[0]) if row else None

    def progress(self, writer: str) -> tuple[int, int]:
        """How many captions are still waiting, and how many this writer has done."""
        with self._transaction() as db:
            query = "SELECT (SELECT count(*) FROM waiting), (SELECT count(*) FROM answers WHERE writer = ?)"
            return db.execute(query, [writer]).fetchone()

    def answers(self, split: str, caption: str | None = None) -> dict[tuple[str | None, str], dict[str, str]]:
        """The first answer for each image and caption, or for one `caption`, in the corpus's words."""
        rows = self._rows("answers", split, caption)
        return {(image, original): json.loads(words) for image, original, words in rows}

    def merged(self, split: str, entries: list[Entry]) -> list[Entry]:
        """The entries with their first answers. What a person wrote there stays, unless its writer has corrected it."""
        caption = caption_id(split, entries[0]) if len(entries) == 1 else None
        answers, rows = self.answers(split, caption), self._rows("replaced", split, caption)
        corrected = {(image, original, *item) for image, original, words in rows for item in json.loads(words).items()}
        merged = []
        for entry in entries:
            key = (entry.image, entry.original)
            new = {op: Paraphrase(text, "person") for op, text in answers.get(key, {}).items()}
            people = entry.only(["person"]).paraphrases.items()
            merged.append(entry.updated(new | {op: old for op, old in people if (*key, op, old.text) not in corrected}))
        return merged

    def _rows(self, table: str, split: str, caption: str | None) -> list[tuple[str | None, str, str]]:
        with self._lock, self._errors():
            if not self._db.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [table]).fetchone():
                return []
            query = f"SELECT image, original, words FROM {table} WHERE split = ?1 AND caption = coalesce(?2, caption)"
            return self._db.execute(f"{query} ORDER BY rowid DESC", [split, caption]).fetchall()


def with_answers(found: ParaphraseSet, split: str, entries: list[Entry]) -> list[Entry]:
    """The entries, with what the form has received since the set was written, or before it was killed."""
    if not (found.folder / FILE).exists():
        return entries
    with closing(Collection(found.folder / FILE)) as collection:
        return collection.merged(split, entries)
