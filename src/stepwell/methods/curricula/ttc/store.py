"""Embeddings cached on disk by model and text. Each batch is saved as it ends, so a stopped job goes on."""

import hashlib
import sqlite3
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import TYPE_CHECKING

import numpy as np

from stepwell.core import InputError, StepwellError, Task, describe, log
from stepwell.core.cache import cache_folder
from stepwell.core.terminal import progress_bar

if TYPE_CHECKING:
    from stepwell.methods.curricula.ttc.embedders import Embedder


FOLDER = "embeddings-v1"
BATCH_TEXTS, BATCH_CHARACTERS = 64, 16_000


def embeddings(tasks: Sequence[Task], embedder: "Embedder") -> np.ndarray:
    """A unit row for each task, memory-mapped from a file that disappears with the array."""
    path = cache_folder() / FOLDER / f"{embedder.identity}.sqlite"
    texts = [embedder.text(task) for task in tasks]
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(path, timeout=600)) as database, tempfile.TemporaryFile(dir=path.parent) as file:
            database.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB)")
            _fill(database, tasks, texts, embedder)
            sizes = set()
            for text in texts:
                sizes.add(file.write(_stored(database, text) or b""))
            if len(sizes) > 1:
                raise InputError(f"The embeddings in {path} differ in size. Delete that file, and check --embedder.")
            file.flush()
            return np.memmap(file, np.float32, "r", shape=(len(texts), sizes.pop() // 4))
    except (sqlite3.Error, OSError) as error:
        raise StepwellError(
            f"Can't use the embedding cache {path} ({describe(error)}). Delete it, free some space, "
            "or set STEPWELL_CACHE to another folder."
        ) from error


def _key(text: str) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=16).digest()


def _stored(database: sqlite3.Connection, text: str) -> bytes | None:
    row = database.execute("SELECT vector FROM vectors WHERE key = ?", (_key(text),)).fetchone()
    return row[0] if row else None


def _fill(database: sqlite3.Connection, tasks: Sequence[Task], texts: list[str], embedder: "Embedder") -> None:
    missing: dict[str, str] = {}
    for task, text in zip(tasks, texts, strict=True):
        if _stored(database, text) is None:
            missing[text] = task.id
    if not missing:
        return
    log.info("Embedding %d new texts, for %d tasks.", len(missing), len(tasks))
    with progress_bar("Embedding", len(missing)) as advance:
        for batch in _batches(sorted(missing, key=len)):
            vectors = np.asarray(embedder.embed(batch), np.float32)
            if vectors.ndim != 2 or len(vectors) != len(batch):
                raise InputError(f"The embedder gave shape {vectors.shape} for {len(batch)} texts, not a row for each.")
            norms = np.linalg.norm(vectors, axis=1)
            if not (usable := np.isfinite(norms) & (norms > 0)).all():
                raise InputError(
                    f"The embedding of task {missing[batch[usable.argmin()]]!r} is zero or holds a NaN. "
                    "Try --dtype float32 or another --embedder."
                )
            with database:
                rows = [(_key(text), row.tobytes()) for text, row in zip(batch, vectors / norms[:, None], strict=True)]
                database.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", rows)
            advance(len(batch))


def _batches(texts: list[str]) -> Iterator[list[str]]:
    """The texts come shortest first, so the newest one sets a batch's padded size."""
    batch: list[str] = []
    for text in texts:
        if batch and (len(batch) == BATCH_TEXTS or (len(batch) + 1) * len(text) > BATCH_CHARACTERS):
            yield batch
            batch = []
        batch.append(text)
    yield batch
