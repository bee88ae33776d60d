import json
import random

import numpy as np
import pytest
import tiny
import torch
from datasets import load_dataset
from tiny import outcome

import stepwell
from stepwell import Task
from stepwell.data.near_copies import copies_of, duplicates
from stepwell.data.reading import read_tasks
from stepwell.data.settings import DataSettings
from stepwell.evaluation.intervals import latent_improvement
from stepwell.methods.curricula.ttc import store
from stepwell.methods.curricula.ttc.embedders import PolicyEmbedder, description
from stepwell.methods.curricula.ttc.retriever import Retriever
from stepwell.methods.curricula.ttc.source import achievable, updated_estimates

TARGETS = [{"question": "What is 1000000 + 3?", "answer": 1000003}, {"question": "Name the colour", "answer": "red"}]
STORY = "Mara bakes 12 rolls each morning and sells them at the market for 3 coins apiece, so what does she earn?"


@pytest.fixture
def ttc(quick):
    return quick | {"method": "ttc", "embedder": "policy", "targets": TARGETS}


def tasks(*questions, answer=None):
    return [Task(id=str(n), question=question, answer=answer) for n, question in enumerate(questions)]


def questions(run, name="rollouts"):
    return [line.get("question") or line["prompt"][0]["content"] for line in tiny.lines(run / f"{name}.jsonl")]


def test_training_follows_the_selection_that_select_gives(ttc):
    stepwell.train(**ttc)
    rows = stepwell.select(ttc["data"], TARGETS, 12, model=ttc["model"])
    assert questions(ttc["out"]) == questions(ttc["out"], "curriculum") == [row["prompt"][0]["content"] for row in rows]
    left = [row["uncertainty"] for row in rows]
    assert left == sorted(left, reverse=True)
    assert {row["nearest_target"] for row in rows} <= {target["question"] for target in TARGETS}


@pytest.mark.parametrize(
    "settings",
    [
        {"reselect_every": 2, "curriculum_size": 8},
        {"method": "ttc+goldilocks", "reselect_every": 2},
        {"selector": "random"},
    ],
)
def test_resume_is_exact_and_target_answers_change_nothing(ttc, tiny_model, tmp_path, settings):
    ttc |= {"curriculum_size": 10, "teacher_model": tiny_model} | settings
    # Other answers of the same sort, since the kind of a task is part of what is embedded.
    scrambled = [target | {"answer": answer} for target, answer in zip(TARGETS, (0, "blue"), strict=True)]
    stepwell.train(**ttc | {"steps": 7, "out": tmp_path / "whole", "targets": scrambled})
    stepwell.train(**ttc)
    stepwell.train(**ttc | {"steps": 7}, resume=True)
    assert outcome(ttc["out"]) == outcome(tmp_path / "whole")
    assert set(questions(ttc["out"])) <= set(questions(ttc["out"], "curriculum"))
    starts = {line["from_step"] for line in tiny.lines(ttc["out"] / "curriculum.jsonl")}
    assert starts == ({1, 3, 5, 7} if "reselect_every" in settings else {1})


def test_auto_probes_races_and_imitates_only_what_is_retrieved(scripted_run, monkeypatch):
    sums = [Task(id=f"sum {n}", question=f"{n + 100}+2?", answer=str(n + 102)) for n in range(30)]
    places = [Task(id=f"place {n}", question=f"Go {n}", kind="json", answer=f'{{"to": {n}}}') for n in range(30)]
    monkeypatch.setattr(Retriever, "pick", lambda *_: [*range(30, 40), 30, 0])
    run = scripted_run(sums + places, lambda _: "no", targets=[{"question": "Go on"}], embedder="policy", steps=2)
    assert run.summary["method"] == "auto+ttc+imitate+uniform"
    assert (run.config["race"], run.config["imitated_kinds"]) == (True, ["json"])
    assert {text.removesuffix("<end>") for text in run.imitated} == {task.answer for task in places[:10]}


@pytest.mark.parametrize(("solved", "imitates"), [(3, False), (7, True)])
def test_solutions_are_imitated_only_if_most_retrieved_problems_have_one(scripted_run, monkeypatch, solved, imitates):
    rows = [{"question": f"{n + 100}+2?", "answer": n + 102, "solution": ""} for n in range(10)]
    for row in rows[:solved]:
        row["solution"] = f"so it is {row['answer']}"
    monkeypatch.setattr(Retriever, "pick", lambda *_: list(range(10)))
    run = scripted_run(rows, lambda _: "I would say 0.", targets=[{"question": "7+2?"}], embedder="policy")
    assert ("imitate" in run.summary["method"]) == imitates


@pytest.mark.parametrize(("given", "used"), [({}, 0.1), ({"embedder": "tiny"}, 10), ({"regularization": 2}, 2)])
def test_the_regularization_follows_the_embedder(ttc, tiny_model, monkeypatch, given, used):
    seen = []
    monkeypatch.setattr(Retriever, "pick", lambda self, *_: seen.append(self.settings.regularization) or [0])
    given = {"embedder": "policy"} | given | ({"embedder": tiny_model} if "embedder" in given else {})
    stepwell.train(**ttc | given | {"steps": 1})
    stepwell.select(ttc["data"], TARGETS, 1, model=tiny_model, **given)
    assert seen == [used, used]


def test_reselection_leaves_tasks_that_proved_out_of_reach(ttc):
    stepwell.train(**ttc | {"reselect_every": 1, "reward": lambda completions: [0] * len(completions), "steps": 2})
    assert not set(questions(ttc["out"])[:4]) & set(questions(ttc["out"])[4:])


def test_achievability_estimates_follow_the_formulas():
    assert updated_estimates(np.full(3, 0.5), {0: 1.0}) == pytest.approx([1, 0.6225, 0.6225], abs=1e-4)
    assert updated_estimates(np.full(3, 0.5), {0: 0.45}) == pytest.approx([0.45] * 3)
    assert achievable(np.array([0, 0.25, 0.6, 0.4, 1])).tolist() == [False, True, True, True, False]
    assert achievable(np.array([0.9, 0.9, 0.9, 1])).tolist() == [True, True, True, False]


def test_one_adapter_for_each_target(ttc):
    ttc |= {"validation": 0}
    summary = stepwell.train(**ttc, per_target=True, eval=TARGETS)
    runs = [ttc["out"] / target["run"] for target in summary["targets"]]
    nearest = [{line["nearest_target"] for line in tiny.lines(run / "curriculum.jsonl")} for run in runs]
    assert nearest == [{target["question"]} for target in TARGETS]
    assert outcome(runs[0])["weights"] != outcome(runs[1])["weights"]
    assert (summary["after"]["questions"], summary["cost"]["rollouts"], summary["transductive"]) == (2, 96, True)
    assert stepwell.train(**ttc | {"steps": 4}, eval=TARGETS, resume=True)["cost"]["rollouts"] == 128


def corpus_rows():
    """The layout of lasgroup/verifiable-corpus."""
    tests = {"inputs": ["1\n"], "outputs": ["2\n"], "testtype": "stdin", "fn_name": "", "time_limit": 1}
    rows = [
        ("math", "Add 1 and 1.", "2", None),
        ("verifier", "Why rain?", "clouds", None),
        ("code", "Double.", None, json.dumps(tests)),
    ]
    return [
        {
            "kind": kind,
            "dataset": "made",
            "description": text,
            "problem": f"Solve: {text}",
            "answer": answer,
            "tests": tests,
        }
        for kind, text, answer, tests in rows
    ]


def test_a_mixed_corpus_in_the_hubs_layout_is_graded_by_kind_in_one_batch(ttc, tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "hub")
    (tmp_path / "corpus").mkdir()
    tiny.write_lines(tmp_path / "corpus/train.jsonl", corpus_rows())
    name = f"hf:{tmp_path / 'corpus'}"
    assert [(task.kind, description(task)) for task in read_tasks(name, DataSettings())] == [
        ("math", "Add 1 and 1."),
        ("judged", "Why rain?"),
        ("code", "Double."),
    ]
    mixed = {"data": name, "reward": None, "judge": ttc["model"], "repeats": False, "prompts_per_step": 3, "steps": 1}
    stepwell.train(**ttc | mixed)
    reasons = {line["question"]: " ".join(line["reasons"]) for line in tiny.lines(ttc["out"] / "rollouts.jsonl")}
    assert len(reasons) == 3
    assert "Python" in reasons["Solve: Double."]
    assert "answer" in reasons["Solve: Add 1 and 1."]


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_selected_rows_load_for_other_trainers_and_read_back_whole(tiny_model, tmp_path, suffix):
    rows = [
        *corpus_rows(),
        {"question": "Pick", "choices": ["x", "y"], "answer": "B"},
        {"question": "Four", "answers": ["4", "four"]},
        {"prompt": 'def f(x):\n    """Doc."""\n', "entry_point": "f", "test": "def check(c):\n    assert c(1)"},
        {"question": "Add", "input_output": {"fn_name": "add", "inputs": [[1, 2]], "outputs": [[3]]}},
    ]
    out = tmp_path / f"picked.{suffix}"
    stepwell.select(rows, TARGETS, 7, model=tiny_model, repeats=False, out=out)

    def essence(source):
        return {
            t.id: (t.question, t.kind, t.answer, t.other_answers, t.suite) for t in read_tasks(source, DataSettings())
        }

    assert essence(out) == essence(rows)
    loaded = load_dataset(suffix.removesuffix("l"), data_files=str(out), cache_dir=str(tmp_path / "hub"))["train"]
    assert loaded[0]["prompt"][0]["role"] == "user"
    assert {"data_source", "reward_model", "nearest_target", "uncertainty"} <= set(loaded.column_names)
    with pytest.raises(stepwell.InputError, match="already exists"):
        stepwell.select(rows, TARGETS, 1, out=out)


def test_near_copies_of_targets_are_found():
    rng = random.Random(0)
    passage, notice, *fillers = (
        " ".join(f"w{rng.randrange(10**6)}" for _ in range(size)) for size in [40, 40] + [200] * 15
    )
    corpus = tasks(
        STORY.upper(),
        STORY.replace("market", "fair"),
        f"Answer this carefully, and show all of the steps that lead you to your final result. {STORY} Use a box.",
        f"{fillers[0]} {passage}",
        "Mara bakes 12 rolls each morning. Her brother eats two of them before school. How many remain for lunch?",
        *(f"{notice} {filler}" for filler in fillers[2:]),
    )
    assert copies_of(corpus, tasks(STORY, f"{passage} {fillers[1]} {notice}")) == {0, 1, 2, 3}


def test_duplicates_need_the_same_answer():
    corpus = tasks(STORY, "2 + 2", f"Problem: {STORY}", "2+2", "2 * 2", answer="36") + tasks(STORY, answer="7")
    assert duplicates(corpus) == {2, 3}


def test_removals_are_reported_and_can_be_turned_off(ttc, tmp_path):
    data = [{"question": question} for question in (STORY + " Thanks.", "1?", "1?", "2?")]
    ttc |= {"data": data, "targets": [{"question": STORY}], "steps": 1}
    counts = stepwell.train(**ttc, deduplicate=True)["data"]
    assert (counts["target_copies_removed"], counts["duplicates_removed"], counts["train"]) == (1, 1, 2)
    assert stepwell.train(**ttc | {"out": tmp_path / "kept"}, decontaminate=False)["data"]["train"] == 4


class Counting:
    identity = "counting"

    def __init__(self, fail_after=None, vector=lambda text: [len(text), 1]):
        self.asked, self.fail_after, self.vector = [], fail_after, vector

    def text(self, task):
        return task.question

    def embed(self, texts):
        if len(self.asked) == self.fail_after:
            raise KeyboardInterrupt
        self.asked += texts
        return [self.vector(text) for text in texts]


def test_the_cache_resumes_and_goes_by_model_and_content(monkeypatch):
    monkeypatch.setattr(store, "BATCH_TEXTS", 2)
    with pytest.raises(KeyboardInterrupt):
        store.embeddings(tasks("a", "bb", "ccc"), Counting(fail_after=2))
    again, other = Counting(), Counting()
    other.identity = "other"
    matrix = store.embeddings(tasks("ccc", "a", "ccc"), again)
    store.embeddings(tasks("a"), other)
    assert (again.asked, other.asked) == (["ccc"], ["a"])
    assert isinstance(matrix, np.memmap)
    assert matrix[1] == pytest.approx([0.5**0.5] * 2)
    with pytest.raises(stepwell.InputError, match="differ in size"):
        store.embeddings(tasks("a", "new"), Counting(vector=lambda _: [1, 2, 3]))


def test_policy_embeddings_are_last_token_states_whatever_the_batch():
    model, tokenizer = tiny.model(), tiny.tokenizer()
    embedder = PolicyEmbedder(model, tokenizer)
    texts = [embedder.text(task) for task in tasks("a", "a much longer question")]
    ids = tokenizer(texts[0], add_special_tokens=False, return_tensors="pt").input_ids
    assert torch.allclose(
        torch.from_numpy(embedder.embed(texts)[0]), model.model(ids).last_hidden_state[0, -1], atol=1e-5
    )
    assert PolicyEmbedder(tiny.policy().model, tokenizer).identity != embedder.identity


def test_latent_improvement():
    assert latent_improvement({"accuracy": 0.1, "well_formed": 0.5}, {"accuracy": 0.5})["lower_bound"] == pytest.approx(
        0.3
    )
    assert latent_improvement({"accuracy": 0, "well_formed": 0}, {"accuracy": 0.5})["lower_bound"] == "undefined"


def test_bad_input_is_refused_before_training(ttc, tmp_path):
    broken = tiny.model()
    broken.model.norm.weight.data[0] = torch.nan
    (tmp_path / "empty.jsonl").touch()
    for changes, message in [
        ({"targets": None}, "--targets"),
        ({"targets": tmp_path / "empty.jsonl"}, "no rows"),
        ({"data": TARGETS}, "corpus is empty"),
        ({"model": broken, "tokenizer": tiny.tokenizer()}, "holds a NaN"),
        ({"embedder": tmp_path / "nothing"}, "--embedder"),
        ({"method": "ttc+ttrl", "per_target": True}, "a method that votes"),
    ]:
        with pytest.raises(stepwell.InputError, match=message):
            stepwell.train(**ttc | changes)
        assert not ttc["out"].exists()
