import tracemalloc

import numpy as np
import pytest

import stepwell
from stepwell.methods.curricula.ttc import selectors, vectors
from stepwell.methods.curricula.ttc.selectors import Posterior, nearest_picks


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def textbook(corpus, targets, n, regularization, repeats):
    """The formulas on a dense kernel. Returns the picks and the targets' mean variance after them."""
    everything = np.vstack([corpus, targets]).astype(np.float64)
    kernel, size, picks = everything @ everything.T, len(corpus), []
    for _ in range(n):
        gains = np.square(kernel[size:, :size]).sum(0) / (kernel.diagonal()[:size] + regularization)
        if not repeats:
            gains[picks] = -1
        picks.append(int(np.flatnonzero(gains >= gains.max() * (1 - 1e-9))[0]))
        column = kernel[:, picks[-1]]
        kernel = kernel - np.outer(column, column) / (column[picks[-1]] + regularization)
    return picks, kernel.diagonal()[size:].mean()


def problem(seed):
    rng = np.random.default_rng(seed)
    width = rng.choice([3, 16, 64])
    # A large common direction is what language models' hidden states look like, and is hard on float32.
    centre = rng.choice([0, 3, 20]) * rng.normal(size=width)
    corpus = unit(centre + rng.normal(size=(300, width)))
    corpus[rng.integers(300, size=100)] = corpus[rng.integers(300, size=100)]
    targets = unit(centre + rng.normal(size=(rng.choice([1, 7, 90]), width)))
    dtype = rng.choice([np.float32, np.float64])
    return corpus.astype(dtype), targets.astype(dtype), rng.choice([0.01, 0.1, 1])


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("repeats", [True, False])
def test_picks_equal_the_textbooks(seed, repeats):
    corpus, targets, regularization = problem(seed)
    expected, variance = textbook(corpus, targets, 60, regularization, repeats)
    assert stepwell.sift(corpus, targets, 60, regularization, repeats=repeats).tolist() == expected
    posterior = Posterior(targets, regularization)
    for pick in expected:
        posterior.observe(corpus[pick].astype(np.float64))
    assert posterior.uncertainty == pytest.approx(variance)


@pytest.mark.parametrize("device", [None, "cpu"])
def test_blocks_refreshes_and_the_torch_path_change_nothing(device, monkeypatch):
    monkeypatch.setattr(vectors, "BLOCK_BYTES", 1)
    monkeypatch.setattr(vectors, "DEVICE_BLOCK_BYTES", 1)
    monkeypatch.setattr(selectors, "REFRESH_ABOVE", 0)
    monkeypatch.setattr(selectors, "REFRESH_EVERY", 7)
    corpus, targets, regularization = problem(3)
    expected = textbook(corpus, targets, 150, regularization, True)[0]
    assert stepwell.sift(corpus, targets, 150, regularization, device=device).tolist() == expected


def test_a_memory_mapped_corpus_is_not_copied(tmp_path):
    np.save(tmp_path / "corpus.npy", unit(np.random.default_rng(0).normal(size=(40_000, 256))).astype(np.float32))
    corpus = np.load(tmp_path / "corpus.npy", mmap_mode="r")
    tracemalloc.start()
    picks = stepwell.sift(corpus, corpus[[7]], 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert picks.tolist() == [7, 7]
    assert peak < corpus.nbytes


def test_nearest_neighbours_take_turns_without_repeats():
    angles = np.array([0, 0.1, 0.2, 1.4, 1.5, 3])
    corpus = np.stack([np.cos(angles), np.sin(angles)], 1)
    assert nearest_picks(vectors.Vectors(corpus), corpus[[0, 4, 0]], 99, angles != 3) == [0, 4, 1, 2, 3]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"corpus": np.empty((0, 2))}, "corpus embeddings are empty"),
        ({"targets": []}, "target embeddings are empty"),
        ({"targets": np.eye(3)}, "3 dimensions and the corpus has 2"),
        ({"targets": np.ones(2)}, "shape"),
        ({"corpus": np.array([[1, 0], [np.nan, 0]])}, "Row 1 of the corpus"),
        ({"n": 3, "repeats": False}, "3 different rows"),
        ({"n": 1.5}, "whole number"),
        ({"regularization": 0}, "above 0"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(stepwell.InputError, match=message):
        stepwell.sift(**{"corpus": np.eye(2), "targets": np.eye(2), "n": 1} | changes)
