"""Exact SIFT against matrix-vector passes over the same corpus, at ten times the rows, and against activeft.

pip install activeft faiss-cpu    # only for the last comparison
python benchmarks/methods/sift.py
"""

import argparse
import importlib.util
import time
import tracemalloc
from collections.abc import Callable
from typing import Any

import numpy as np

import stepwell

WIDTH, TARGETS, TOPICS, REGULARIZATION = 384, 500, 200, 0.1


def embeddings(rows: int, seed: int) -> np.ndarray:
    """Unit rows around shared topics, made in blocks to keep memory down."""
    topics = np.random.default_rng(0).standard_normal((TOPICS, WIDTH), np.float32)
    rng, matrix = np.random.default_rng(seed), np.empty((rows, WIDTH), np.float32)
    for block in np.array_split(matrix, 1 + rows // 20_000):
        block[:] = rng.standard_normal(block.shape, np.float32) + topics[rng.integers(TOPICS, size=len(block))]
        block /= np.linalg.norm(block, axis=1, keepdims=True)
    return matrix


def timed(job: Callable[[], Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    result = job()
    return time.perf_counter() - started, result


def against_passes(rows: int, picks: int) -> float:
    corpus, targets = embeddings(rows, 1), embeddings(TARGETS, 2)
    passes, _ = timed(lambda: [(corpus @ targets[n % TARGETS])[0] for n in range(picks)])
    tracemalloc.start()
    seconds, _ = timed(lambda: stepwell.sift(corpus, targets, picks, REGULARIZATION))
    memory = 1 + tracemalloc.get_traced_memory()[1] / corpus.nbytes
    tracemalloc.stop()
    print(
        f"{picks} picks from {rows:,} rows: {seconds:.1f} s, {seconds / passes:.2f}x the time of as many passes "
        f"({passes:.1f} s), {memory:.2f}x the corpus's memory, the corpus included",
        flush=True,
    )
    return seconds


def against_activeft(rows: int, picks: int) -> None:
    import torch
    from activeft import ActiveDataLoader
    from activeft.acquisition_functions.vtl import VTL

    corpus, targets = embeddings(rows, 1), embeddings(TARGETS, 2)
    # A mini-batch larger than the pool turns off its approximate tournament.
    function = VTL(torch.from_numpy(targets), noise_std=REGULARIZATION**0.5, mini_batch_size=rows + 1)
    loader = ActiveDataLoader(list(torch.from_numpy(corpus)), batch_size=picks, acquisition_function=function)
    theirs, (their_picks, _) = timed(loader.next)
    ours, our_picks = timed(lambda: stepwell.sift(corpus, targets, picks, REGULARIZATION))
    print(
        f"{picks} picks from {rows:,} rows: {ours:.2f} s against activeft's {theirs:.1f} s, {theirs / ours:.0f}x; "
        f"{(their_picks.numpy() == our_picks).sum()} picks agree"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=265_000)
    parser.add_argument("--picks", type=int, default=1000)
    args = parser.parse_args()
    if importlib.util.find_spec("activeft"):
        against_activeft(5000, 100)
    against_passes(args.rows, args.picks)
    small, large = (against_passes(rows, args.picks // 10) for rows in (args.rows, 10 * args.rows))
    print(f"Ten times the rows: {large / small:.1f}x the time")
