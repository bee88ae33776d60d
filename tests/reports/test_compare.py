import random
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import tiny
from pytest import approx

import stepwell
from stepwell import InputError
from stepwell.evaluation.records import Evaluation
from stepwell.evaluation.scores import QuestionResult, summarise
from stepwell.methods.curricula.uniform import Uniform
from stepwell.reports.sentences import evaluation_text
from stepwell.reports.tables import tables, verdicts
from stepwell.runs.folder import RunFolder

QUESTIONS = 200
PROTOCOL = {"sampling": {"temperature": 0}, "grading": {"answer_format": "any"}, "prompt": {"reply_start": ""}}


def result(number, right):
    single = {"responses": [""], "finish": ["stop"], "rewards": [float(right)], "reasons": [""], "well_formed": [True]}
    where = {"id": str(number), "key": str(number), "dataset": "even" if number % 2 == 0 else "odd"}
    return QuestionResult(**where, **single, question="?", answer="1", correct=[right], majority=None, greedy=right)


@pytest.fixture
def run(tmp_path):
    """Writes a run whose evaluations, ten steps apart, got these questions right. A count stands for the first ones."""

    def write(method, seed, *curve, rollouts=64, protocol=PROTOCOL, questions=QUESTIONS, settings=""):
        folder = RunFolder(tmp_path / f"run{len(list(tmp_path.iterdir()))}")
        for place, right in enumerate(curve):
            right, steps = range(right) if isinstance(right, int) else right, 10 * place
            cost = {"steps": steps, "rollouts": rollouts * steps, "generated_tokens": 999 * steps, "seconds": steps}
            evaluation = Evaluation("m", protocol, questions, cost, [result(n, n in right) for n in range(questions)])
            evaluation.save(folder.evaluation(None if place == len(curve) - 1 else steps))
        folder.config.write_text(f'method = "{method}"\nseed = {seed}\n{settings}')
        folder.summary.write_text("{}")
        return folder.path

    return write


def test_seeds_are_grouped_and_differences_are_paired(run):
    runs = [run(m, seed, 20, right + seed) for seed in range(3) for m, right in [("uniform", 100), ("dapo", 112)]]
    comparison = stepwell.compare(runs)
    uniform, dapo = comparison["arms"]
    assert (uniform["name"], dapo["seed_accuracies"], dapo["before"]) == ("uniform", [0.56, 0.565, 0.57], 0.1)
    assert dapo["interval"][0] < uniform["interval"][1]  # Only pairing can show this difference.
    assert (dapo["difference"]["accuracy"], dapo["latent_improvement"]) == approx((0.06, 0.465))
    assert verdicts(comparison)[0].startswith("dapo is better than uniform: +6.0")
    assert "single seed" not in verdicts(comparison)[0]


def test_seeds_that_disagree_make_the_same_difference_noise(run):
    runs = [run("uniform", seed, 20, 101) for seed in range(3)]
    runs += [run("dapo", seed, 20, right) for seed, right in enumerate([90, 113, 136])]
    assert "could be chance: +6.0" in verdicts(stepwell.compare(runs))[0]
    assert "single seed" in verdicts(stepwell.compare(runs[::4]))[0]


def test_a_different_starting_model_is_not_passed_off_as_the_methods_doing(run):
    runs = [run("uniform", 0, 20, 100), run("dapo", 0, 20, 110), run("goldilocks", 0, 90, 150, settings='model = "b"')]
    assert ["different models" in sentence for sentence in verdicts(stepwell.compare(runs))] == [False, True]


def test_equal_methods_are_rarely_told_apart(run):
    rng = random.Random(0)

    def seeds(method):
        skills = [rng.gauss(0.5, 0.05) for _ in range(3)]
        right = [{n for n in range(60) if rng.random() < skill + (n - 30) / 80} for skill in skills]
        return [run(method, seed, own, questions=60) for seed, own in enumerate(right)]

    said = [stepwell.compare(seeds("uniform") + seeds("dapo"))["arms"][1]["difference"]["verdict"] for _ in range(40)]
    assert said.count("within noise") >= 38


def test_cost_to_reach_an_accuracy_ignores_a_lucky_checkpoint(run):
    runs = [
        run("uniform", 0, 20, 60, 80, 100),
        run("dapo", 0, 20, 105, 90, 110, 120, rollouts=100),
        run("ttc", 0, 20, 99),
    ]
    assert [arm["to_target"] and arm["to_target"]["rollouts"] for arm in stepwell.compare(runs)["arms"]] == [
        1920,
        3000,
        None,
    ]
    assert stepwell.compare(runs, target=0.3)["arms"][0]["to_target"]["steps"] == 10


def test_the_matrix_shows_specialization_and_names_show_what_differs(run):
    runs = [run("ttc", 0, range(first, QUESTIONS, 2), settings=f"lr = {first}.5") for first in (0, 1)]
    matrix = tables(stepwell.compare(runs))[-1]
    assert matrix.columns == ["arm", "even", "odd"]
    cells = [[row[0], *(cell.partition("%")[0] for cell in row[1:])] for row in matrix.rows]
    assert cells == [["ttc lr=0.5", "100.0", "0.0"], ["ttc lr=1.5", "0.0", "100.0"]]


def test_a_repeated_seed_is_not_counted_twice(run):
    assert [len(arm["runs"]) for arm in stepwell.compare([run("ttc", 0, 9), run("ttc", 0, 9)])["arms"]] == [1, 1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"questions": 150}, "200 and 150 questions, 150 are the same"),
        ({"protocol": PROTOCOL | {"sampling": {"temperature": 0.6}}}, "--temperature 0 and 0.6"),
        ({"protocol": PROTOCOL | {"grading": {"answer_format": "boxed"}}}, "--answer-format"),
        ({"protocol": PROTOCOL | {"prompt": {"reply_start": "So"}}}, "--across-prompts"),
    ],
)
def test_runs_that_were_evaluated_differently_are_refused(run, change, message):
    runs = [run("uniform", 0, 50), run("dapo", 0, 50, **change)]
    with pytest.raises(InputError, match=message):
        stepwell.compare(runs)


def test_a_real_run_pairs_with_evaluation_files(quick, tmp_path):
    quick |= {"eval": "builtin:arithmetic?size=6", "method": "uniform"}
    stepwell.train(**quick)
    stepwell.evaluate(quick["out"], quick["eval"], reward=quick["reward"], out=tmp_path / "again.jsonl")
    form = {"reward": quick["reward"], "max_new_tokens": 6, "reply_start": "abc"}
    stepwell.evaluate(quick["model"], quick["eval"], out=tmp_path / "prompted.jsonl", **form)
    assert stepwell.compare([quick["out"], tmp_path / "again.jsonl"])["arms"][1]["difference"]["accuracy"] == 0
    arms = stepwell.compare([tmp_path / "prompted.jsonl", quick["out"]], across_prompts=True)["arms"]
    assert [(arm["name"], arm["cost"] and arm["cost"]["rollouts"]) for arm in arms] == [
        ("prompted", None),
        ("uniform", 48 + 2 * 12),  # The 12 questions of training are checked with the first and the last weights.
    ]


def test_what_cant_be_compared_says_what_to_do(run, tmp_path):
    old = shutil.copytree(Path(__file__).parents[1] / "released/format-1", tmp_path / "old")
    unfinished = run("ttc", 0, 5)
    (unfinished / "summary.json").unlink()
    for path, message in [(old, "stepwell eval --model"), (unfinished, "--resume"), (tmp_path, "neither a run")]:
        with pytest.raises(InputError, match=message):
            stepwell.compare([path])


def test_arms_go_by_the_picker_and_the_datas_content_but_not_its_path_or_the_dtype(quick, tmp_path):
    class Fixed(stepwell.Curriculum):
        def __init__(self, tasks, place=0):
            self.tasks, self.place = tasks, place

        def propose(self, count):
            return [self.tasks[self.place]] * count

    rows = [{"question": f"{n}?", "answer": 1} for n in range(9)]
    here, there = (tiny.write_lines(tmp_path / name, rows) for name in ("here.jsonl", "there.jsonl"))
    quick |= {"steps": 1, "eval": "builtin:arithmetic?size=2", "data": here}
    setups = [
        {"method": Fixed},
        {"method": Fixed, "data": there, "dtype": "bfloat16", "candidates": 3},
        {"method": lambda tasks: Fixed(tasks, 1)},
        {"method": Uniform},
        {"method": Uniform, "data": tiny.write_lines(tmp_path / "less.jsonl", rows[1:])},
    ]
    for seed, setup in enumerate(setups):
        stepwell.train(**quick | setup | {"seed": seed, "out": tmp_path / str(seed)})
    arms = stepwell.compare([tmp_path / str(seed) for seed in range(5)])["arms"]
    assert [(arm["name"], len(arm["runs"])) for arm in arms] == [
        ("Fixed(place=0)", 2),
        ("Fixed(place=1)", 1),
        ("Uniform data=here.jsonl", 1),
        ("Uniform data=less.jsonl", 1),
    ]


def with_digests(**digests):
    return PROTOCOL | {"digests": digests}


def edit_final(run, change):
    path = RunFolder(run).evaluation(None)
    evaluation = Evaluation.load(path)
    replace(evaluation, results=[replace(r, **change(int(r.id))) for r in evaluation.results]).save(path)
    return run


@pytest.mark.parametrize(
    ("name", "message"), [("code", "code differs"), ("references", "accepted answers"), ("messages", "the labels")]
)
def test_unlike_scores_are_refused_even_beside_an_older_run(run, name, message):
    runs = [run("uniform", 0, 50), *(run("dapo", 0, 50, protocol=with_digests(**{name: value})) for value in "ab")]
    assert len(stepwell.compare(runs[:2])["arms"]) == 2
    with pytest.raises(InputError, match=message):
        stepwell.compare(runs)


@pytest.mark.parametrize(("name", "caveat"), [("start", "different models"), ("tokens", "prompted differently")])
def test_other_weights_or_templates_under_one_name_are_no_seeds_of_one_arm(run, name, caveat):
    comparison = stepwell.compare([run("ttc", n, 50, protocol=with_digests(**{name: "aab"[n]})) for n in range(3)])
    assert [len(arm["runs"]) for arm in comparison["arms"]] == [2, 1]
    assert caveat in verdicts(comparison)[0]


def test_older_runs_are_told_apart_by_their_base(run):
    runs = [run("ttc", seed, 50) for seed in range(2)]
    for folder, weights in zip(runs, "ab", strict=True):
        RunFolder(folder).save_summary({"base_model": {"weights": weights}})
    assert stepwell.compare(runs)["arms"][1]["difference"]["models_differ"]


@pytest.mark.parametrize(("cut", "explains"), [(100, True), (4, False)])
def test_cut_off_replies_are_named_where_they_could_explain_a_difference(run, cut, explains):
    wordy = edit_final(run("dapo", 0, 100), lambda n: {"finish": ["length" if n >= QUESTIONS - cut else "stop"]})
    comparison = stepwell.compare([run("uniform", 0, 200), wordy])
    arm = comparison["arms"][1]
    assert (arm["cut_off"], arm["difference"]["cut_off_explains"]) == (cut / QUESTIONS, explains)
    assert ("cut off may explain that: 50% for dapo" in verdicts(comparison)[0]) == explains


@pytest.mark.parametrize(("seen", "accuracy", "verdict"), [(100, 0, "within noise"), (200, 0.5, "not held out")])
def test_questions_that_any_model_was_trained_on_count_for_none(run, seen, accuracy, verdict):
    memorised = edit_final(run("dapo", 0, 0, 100), lambda n: {"trained_on": n < seen})
    comparison = stepwell.compare([run("uniform", 0, 0, 20), memorised])
    arm = comparison["arms"][1]
    assert (comparison["trained_on"], arm["accuracy"], arm["difference"]["verdict"]) == (seen, accuracy, verdict)
    assert arm["trained_on"]["accuracy"] == 100 / seen
    assert "a model here was trained on" in " ".join(verdicts(comparison)).lower()
    figures = summarise(Evaluation.load(RunFolder(memorised).evaluation(None)).results)
    assert (figures["accuracy"], figures["trained_on"], figures["held_out"]) == (accuracy, seen, seen < QUESTIONS)
    text = evaluation_text(figures | {"samples": 1, "sampling": {"temperature": 0}, "transductive": False})
    assert ("Accuracy on those: 100.0%" if seen < QUESTIONS else "These are training questions") in text


def test_other_reward_objects_are_not_pooled_and_are_paired_with_a_caveat(run):
    objects = {"grading": {"reward": ["<python object>"]}}
    runs = [run("ttc", seed, 50, protocol=with_digests(code="ab"[seed]) | objects) for seed in range(2)]
    assert "rewards or measures differ" in verdicts(stepwell.compare(runs))[0]


def test_older_runs_that_scored_one_start_differently_get_no_verdict(run):
    protocol = PROTOCOL | {"grading": {"reward": ["rw.py:r"]}}
    runs = [run(m, 0, *curve, protocol=protocol) for m, *curve in [("ttc", 0, 0), ("dapo", 0, 99), ("sft", 99, 99)]]
    comparison = stepwell.compare(runs)
    assert [arm["difference"]["verdict"] for arm in comparison["arms"][1:]] == ["better", "scored differently"]
    assert "shows nothing" in verdicts(comparison)[1]
