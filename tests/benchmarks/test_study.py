"""The study's runner, shrunk to a tiny model and a few questions."""

import gzip
import json
import random
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import tiny


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks/study")


@pytest.fixture
def study(tutored_model, tmp_path):
    from design import Design, Subject
    from jobs import Study
    from splits import WORD_PROBLEMS

    rng = random.Random(0)
    pairs = rng.sample([(a, b) for a in range(30) for b in range(30)], 60)
    rows = [{"question": f"{a}+{b}?", "answer": rng.choice("1234")} for a, b in pairs]
    for index, name in enumerate(WORD_PROBLEMS):
        own = rows[index::3]
        text = "\n".join(map(json.dumps, own)) if ".jsonl" in name else json.dumps(own)
        (tmp_path / name).write_bytes(gzip.compress(text.encode()))
    prompts = {"lost": {"reply_start": "<question>", "max_new_tokens": 1}, "bare": {}}
    small = {"prompts_per_step": 2, "group_size": 4, "teacher_model": tutored_model}
    design = Design(
        model=tutored_model,
        seeds=(0, 1),
        held_out=6,
        tunings={"fast": {"lr": 1e-3}},
        subjects={"words": Subject({"max_new_tokens": 3}, prompts, "uniform", development=10)},
        arms={name: replace(arm, steps=2, settings=arm.settings | small) for name, arm in Design().arms.items()},
    )
    for folder in ("out", "results"):
        (tmp_path / folder).mkdir()
    return Study(design, tmp_path, tmp_path / "out", tmp_path / "results")


def test_choices_come_from_development_questions_and_tables_show_what_has_run(study):
    from design import TABLES
    from tables import development_lines, table_lines

    for job in study.jobs(["uniform", "goldilocks"]):
        assert all(path.exists() for path in job.needs)
        job.work()
    assert "chose bare" in next(development_lines(study))

    def questions(path):
        return {line["question"] for line in tiny.lines(study.out / path) if "question" in line}

    held_out = questions("words-untrained.jsonl")
    assert len(held_out) == 6
    assert held_out.isdisjoint(questions("words-prompt-bare.jsonl") | questions("goldilocks-1/rollouts.jsonl"))
    rows = {line.split(" | ")[0]: line for line in table_lines(study, TABLES["pickers-mixed"])}
    summaries = [json.loads((study.out / f"goldilocks-{seed}/summary.json").read_text()) for seed in (0, 1)]
    assert ", ".join(f"{100 * summary['after']['accuracy']:.1f}" for summary in summaries) in rows["| goldilocks"]
    assert "not run" in rows["| dapo"]
    assert any(line.startswith("- goldilocks − uniform") for line in rows)
    tuned = study.read("words-fast")["curve"][-1]
    assert (tuned["cost"]["steps"], len(tuned["right"])) == (1, 10)
    assert "words-fast/adapter" in tiny.lines(study.out / "words-fast.jsonl")[0]["model"]
    assert "?" not in study.result("uniform-0").read_text()


def test_a_trial_never_meets_the_held_out_questions(study):
    from design import Table
    from tables import table_lines

    arms = study.design.arms | {"trial": replace(study.design.arms["uniform"], trial=True)}
    study = replace(study, design=replace(study.design, seeds=(0,), arms=arms))
    for job in study.jobs(["trial"]):
        job.work()
    asked = {point["questions"] for point in study.read("trial-0")["curve"]}
    assert asked == {study.read("words-prompt-bare")["curve"][0]["questions"]}
    untrained = next(line for line in table_lines(study, Table(["trial"], [])) if "untrained, best" in line)
    assert f"| {study.accuracy('words-prompt-bare'):.1%} " in untrained


def test_the_easy_subject_asks_the_same_questions_and_trains_on_their_own_kind(study):
    from splits import singleop_problems, word_problems

    easy, mixed = (split(study.data, 5, 5) for split in (singleop_problems, word_problems))
    assert (easy.development, easy.held_out) == (mixed.development, mixed.held_out)
    assert {task.id[0] for task in easy.training} == {"1"}
    assert {task.id[0] for task in mixed.training} == {"1", "2", "3"}


def test_finished_jobs_are_skipped_and_a_failure_holds_up_only_what_needs_it(tmp_path):
    from jobs import Job
    from scheduling import run_jobs

    done, broken, blocked, first, second = (tmp_path / name for name in ("done", "broken", "blocked", "1st", "2nd"))
    done.write_text("kept")
    jobs = [
        Job(done, partial(done.write_text, "again"), []),
        Job(second, partial(second.hardlink_to, first), [first]),
        Job(broken, broken.read_text, []),
        Job(blocked, blocked.touch, [broken]),
        Job(first, first.touch, [done]),
    ]
    with pytest.raises(SystemExit, match="1 more need them: broken"):
        run_jobs(jobs, 2)
    assert done.read_text() == "kept"
    assert second.exists()
    assert not blocked.exists()
