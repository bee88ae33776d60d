"""Files of a run that a crash or a bad disk has damaged."""

import random
import re

import pytest
import tiny

import stepwell
from stepwell import InputError
from stepwell.runs.checkpoints import load_checkpoint


@pytest.fixture
def run(quick):
    stepwell.train(**quick | {"method": "uniform", "holdout": 3})
    return quick["out"]


def test_any_flipped_bit_of_a_checkpoint_is_named(run):
    rng = random.Random(0)
    for path in run.glob("checkpoints/*/*"):
        whole = path.read_bytes()
        for place in rng.sample(range(len(whole)), 100):
            if re.fullmatch(rb"\d{15}[,}\]]", whole[max(0, place - 14) : place + 2]):
                continue  # Another last digit may spell the same float.
            path.write_bytes(whole[:place] + bytes([whole[place] ^ 1 << rng.randrange(8)]) + whole[place + 1 :])
            with pytest.raises(InputError, match=r"is damaged|format version"):
                load_checkpoint(run / "checkpoints")
        path.write_bytes(whole)


@pytest.mark.parametrize("tail", [b"", b"\0" * 20])
def test_a_torn_line_is_dropped_and_not_glued_to_the_next(run, tail, caplog):
    for log in (run / "metrics.jsonl", run / "rollouts.jsonl"):
        log.write_bytes(log.read_bytes()[:-20] + tail)
    stepwell.train(out=run, resume=True, steps=4)
    assert [line["step"] for line in tiny.lines(run / "metrics.jsonl")] == [1, 2, 4]
    assert len(tiny.lines(run / "rollouts.jsonl")) == 15
    assert "lost its last lines" in caplog.text


@pytest.mark.parametrize("size", [0, 40])
def test_a_truncated_summary_is_named_and_written_again(run, size):
    expected = tiny.outcome(run)
    (run / "summary.json").write_bytes((run / "summary.json").read_bytes()[:size])
    for command in (stepwell.report, lambda run: stepwell.compare([run])):
        with pytest.raises(InputError, match=r"summary.json is damaged.*--resume"):
            command(run)
    stepwell.train(out=run, resume=True)
    assert tiny.outcome(run) == expected


def test_a_missing_report_is_written_by_the_same_command(run):
    (run / "report.html").unlink()
    stepwell.train(out=run, resume=True)
    assert "Trained for 3 steps" in (run / "report.html").read_text(encoding="utf-8")
