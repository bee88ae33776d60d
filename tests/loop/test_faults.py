"""The quick form of tests/faults.py: every method, and every means twice."""

import random

import faults
import pytest
import tiny

from stepwell.methods.registry import METHODS
from stepwell.runs.checkpoints import load_checkpoint


def test_every_method_is_tried():
    assert set(METHODS) <= set(faults.RUNS)


@pytest.mark.parametrize(("place", "method"), list(enumerate(faults.RUNS)))
def test_a_stopped_run_resumes_to_the_weights_of_an_unbroken_one(place, method, tutored_model, tmp_path):
    bench, rng = faults.Bench(method, tutored_model, tmp_path), random.Random(place)
    if method == "auto":  # Its faults must meet the state of its aids, in which mended replies await rehearsal.
        memories = load_checkpoint(bench.whole_run / "checkpoints").state["rehearsal"]["memories"].values()
        assert {tiny.tokenizer().decode(reply) for memory in memories for reply in memory["replies"]} == {" 12<end>"}
    for turn in (place, place + 4):
        bench.check(faults.MEANS[turn % len(faults.MEANS)], rng)
