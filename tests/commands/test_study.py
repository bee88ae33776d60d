import json
import random
import shutil
import subprocess
import sys
import textwrap

import pytest
import tiny
from typer.testing import CliRunner

import stepwell
from stepwell.cli import app
from stepwell.commands.studies.folder import StudyFolder
from stepwell.evaluation.measure import Evaluator
from stepwell.evaluation.records import Evaluation

SHARED = """
data = "train.jsonl"
eval = "held.jsonl"
method = "uniform"
steps = 2
prompts_per_step = 2
group_size = 4
max_new_tokens = 24
instruction = ""
lr = 0.03
"""
ARMS = """
seeds = [0, 1]
eval_every = 1
[arms.plain]
[arms.taught]
method = "sft"
[arms.both]
after = "taught"
[arms.vote]
method = "vote"
votes = 5
data = []
targets = "held.jsonl"
"""


def write_study(folder, model, text, shared=SHARED):
    rng = random.Random(0)
    pairs = rng.sample([(a, b) for a in range(30) for b in range(30)], 40)
    rows = [{"question": f"{a}+{b}?", "answer": (n := rng.choice("1234")), "solution": f"={n}"} for a, b in pairs]
    tiny.write_lines(folder / "train.jsonl", rows[:20])
    tiny.write_lines(folder / "held.jsonl", rows[20:])
    (folder / "study.toml").write_text(f"model = {json.dumps(model)}{shared}{textwrap.dedent(text)}")
    return folder / "study.toml"


def results(out):
    return json.loads((out / "results.json").read_text())["arms"]


@pytest.fixture(scope="module")
def finished(tutored_model, tmp_path_factory):
    """The study's file, its comparison, and how often a model was evaluated."""
    file, calls, batches = write_study(tmp_path_factory.mktemp("study"), tutored_model, ARMS), [], Evaluator.batches
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Evaluator, "batches", lambda *given, **named: calls.append(1) or batches(*given, **named))
        return file, stepwell.study(file, file.parent / "out"), len(calls)


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished[0].parent, tmp_path / "copy")


def test_arms_are_compared_under_their_names_as_their_run_folders_would_be(finished):
    comparison = finished[1]
    assert [(arm["name"], len(arm["runs"])) for arm in comparison["arms"]] == [
        (name, 2) for name in ("plain", "taught", "both", "vote")
    ]
    folders = stepwell.compare([run for arm in comparison["arms"][:2] for run in arm["runs"]])
    for ours, theirs in zip(comparison["arms"], folders["arms"], strict=False):
        for name in theirs.keys() - {"name", "datasets"}:
            rounded = [
                json.loads(json.dumps(arm[name]), parse_float=lambda x: round(float(x), 9)) for arm in (ours, theirs)
            ]
            assert rounded[0] == rounded[1], name


def test_the_start_is_evaluated_once_and_that_changes_no_run(finished, tutored_model, tmp_path):
    file, _, evaluations = finished
    assert evaluations == 1 + 6 * 2 + 2
    alone, shared = tmp_path / "alone", file.parent / "out/both/seed-1"
    stepwell.train(config=shared / "config.toml", out=alone)
    assert tiny.outcome(alone) == tiny.outcome(shared)
    assert tiny.lines(alone / "evaluations/00000000.jsonl") == tiny.lines(shared / "evaluations/00000000.jsonl")


def test_other_prompts_and_sampled_evaluations_get_their_own_starts(tutored_model, tmp_path):
    text = 'seeds = [0, 1]\neval_samples = 2\n[arms.a]\n[arms.b]\nreply_start = "1"\n[arms.c]\ngroup_size = 2'
    comparison = stepwell.study(write_study(tmp_path, tutored_model, text), tmp_path / "out")
    starts = {
        f"{path.parts[-4]}{path.parts[-3][-1]}": [result.responses for result in Evaluation.load(path).results]
        for path in tmp_path.glob("out/*/*/evaluations/00000000.jsonl")
    }
    assert starts["a0"] == starts["c0"] != starts["c1"] == starts["a1"] != starts["b1"]
    assert comparison["arms"][0]["accuracy"] == pytest.approx(
        stepwell.compare(comparison["arms"][0]["runs"])["arms"][0]["accuracy"]
    )


def test_an_arm_that_follows_another_counts_both(finished):
    out = finished[0].parent / "out"
    for seed, (first, second) in enumerate(zip(results(out)["taught"], results(out)["both"], strict=True)):
        own = json.loads((out / f"both/seed-{seed}/summary.json").read_text())["cost"]
        assert f"taught/seed-{seed}" in (out / f"both/seed-{seed}/config.toml").read_text()
        assert second["curve"][:3] == first["curve"]
        assert [point["cost"]["steps"] for point in second["curve"]] == [0, 1, 2, 3, 4]
        assert second["curve"][-1]["cost"]["seconds"] == first["curve"][-1]["cost"]["seconds"] + own["seconds"]


def test_a_vote_is_scored_by_its_majority(finished, tutored_model):
    file, comparison, _ = finished
    asking = {"samples": 5, "seed": 1, "max_new_tokens": 24, "instruction": ""}
    direct, vote = stepwell.evaluate(tutored_model, file.parent / "held.jsonl", **asking), comparison["arms"][3]
    assert vote["seed_accuracies"][1] == direct["majority"]["accuracy"]
    assert vote["before"] == direct["greedy"]["accuracy"]
    assert vote["cost"]["rollouts"] == 100


def test_the_results_file_stands_alone_without_questions_or_paths(finished, tutored_model, tmp_path):
    file, comparison, _ = finished
    kept = shutil.copy(file.parent / "out/results.json", tmp_path / "kept.json")
    assert "?" not in kept.read_text()
    assert str(file.parent) not in kept.read_text()
    again = stepwell.compare([kept], baseline="both")["arms"]
    assert [arm["name"] for arm in again] == ["both", "plain", "taught", "vote"]
    assert again[1]["difference"]["accuracy"] == pytest.approx(-comparison["arms"][2]["difference"]["accuracy"])
    shown = CliRunner().invoke(app, ["compare", str(kept), "--html", str(tmp_path / "page.html")])
    assert "groups without signal" in shown.output
    kept.write_text(kept.read_text().replace('"right": "', '"right": "1', 1))
    with pytest.raises(stepwell.InputError, match=r"damaged.*plain\.0\.curve\.0"):
        stepwell.compare([kept])


def test_a_finished_study_loads_no_model_even_after_a_move(copy):
    script = "import stepwell, sys; stepwell.study('study.toml', 'out'); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], cwd=copy, check=True)


def test_seeds_and_arms_can_be_added_but_an_arm_cannot_change(copy):
    file, before = copy / "study.toml", results(copy / "out")
    text = file.read_text()
    file.write_text(text.replace("lr = 0.03", ""))
    with pytest.raises(stepwell.InputError, match=r"plain began with lr = 0\.03"):
        stepwell.study(file, copy / "out")
    file.write_text(text.replace("[0, 1]", "[0, 2]").partition("[arms.taught]")[0] + "[arms.new]\nlr = 0")
    data = (copy / "train.jsonl").read_text()
    (copy / "train.jsonl").write_text(data.partition("\n")[2])
    with pytest.raises(stepwell.InputError, match="plain began with other problems"):
        stepwell.study(file, copy / "out")
    (copy / "train.jsonl").write_text(data)
    stepwell.study(file, copy / "out")
    after = results(copy / "out")
    assert [[run["seed"] for run in after[name]] for name in ("plain", "new")] == [[0, 1, 2], [0, 2]]
    assert (after["plain"][:2], after["both"]) == (before["plain"], before["both"])


def test_an_arm_does_not_outlive_the_run_that_it_began_from(copy):
    shutil.rmtree(copy / "out/taught")
    with pytest.raises(stepwell.InputError, match=r"both.seed-0 began from .*taught.seed-0, which is gone"):
        stepwell.study(copy / "study.toml", copy / "out")


def test_only_the_defaults_that_a_method_reads_are_recorded(finished):
    derived = results(finished[0].parent / "out")["plain"][0]["derived"]
    assert "dtype" in derived
    assert "min_votes" not in derived


def test_neither_a_crash_nor_data_that_changes_meanwhile_spoils_other_runs(tutored_model, tmp_path, monkeypatch):
    def train(out, **settings):
        if out.parent.name == "a":
            raise MemoryError("too large")
        summary = stepwell.train(out=out, **settings)
        tiny.write_lines(tmp_path / "train.jsonl", tiny.lines(tmp_path / "train.jsonl")[1:])
        return summary

    monkeypatch.setattr("stepwell.commands.studies.runs.train", train)
    file = write_study(tmp_path, tutored_model, "seeds = [0, 1]\n[arms.a]\n[arms.b]")
    with pytest.raises(stepwell.StepwellError, match=r"(?s)a, seed 0: MemoryError.*b, seed 1: .* other problems"):
        stepwell.study(file, tmp_path / "out")
    assert {name: len(runs) for name, runs in results(tmp_path / "out").items()} == {"b": 1}


def test_runs_go_seed_by_seed_and_pass_over_what_another_process_holds(tutored_model, tmp_path, caplog):
    file = write_study(tmp_path, tutored_model, 'seeds = [0, 1]\n[arms.a]\n[arms.b]\nafter = "a"\n[arms.c]')
    (folder := StudyFolder(tmp_path / "out")).make()
    with folder.claim("a", 0), caplog.at_level("INFO", "stepwell"):
        partial = stepwell.study(file, folder.path)
    assert [record.args[:2] for record in caplog.records if record.msg.startswith("Arm")] == [
        ("c", 0), ("a", 1), ("b", 1), ("c", 1)
    ]  # fmt: skip
    assert [len(arm["runs"]) for arm in partial["arms"]] == [1, 1, 2]
    assert [len(arm["runs"]) for arm in stepwell.study(file, folder.path)["arms"]] == [2, 2, 2]


def test_a_stopped_study_resumes_and_a_failure_holds_up_only_its_arm(tutored_model, tmp_path):
    (tmp_path / "reward.py").write_text(
        "import os, pathlib, signal\n"
        "def length(completions, **_):\n"
        "    if (flag := pathlib.Path(__file__).with_name('stop')).exists() and len(completions) == 8:\n"
        "        flag.unlink(), os.kill(os.getpid(), signal.SIGTERM)\n"
        "    return [ord(text[:1] or ' ') / 7 for text in completions]\n"
    )
    text = 'seeds = [0]\nreward = "reward.py:length"\n[arms.a]\n[arms.broken]\nmax_prompt_tokens = 1\n[arms.b]'
    file, out = write_study(tmp_path, tutored_model, text), tmp_path / "out"
    (tmp_path / "stop").touch()
    with pytest.raises(stepwell.RunInterrupted, match="arm a, seed 0"):
        stepwell.study(file, out)
    with pytest.raises(stepwell.InputError, match="has finished yet"):
        stepwell.compare([out])
    with pytest.raises(stepwell.StepwellError, match="broken, seed 0"):
        stepwell.study(file, out)
    assert list(results(out)) == ["a", "b"]
    assert tiny.outcome(out / "a/seed-0") == tiny.outcome(out / "b/seed-0")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "needs arms"),
        ("[[arms]]", "needs arms"),
        ("seeds = 3\n[arms.a]", "seeds must list"),
        ("seeds = [1, 1]\n[arms.a]", "seeds must list"),
        ("[arms.a]\nseeds = [1]", "arm a: seeds can't be set here"),
        ("[arms.a]\n[arms.b]\nstep = 3", "arm b: Unknown setting 'step'. Did you mean 'steps'"),
        ("[arms.a]\n[arms.b]\nmethod = 'unifrom'", "arm b: Unknown method"),
        ("[arms.a]\n[arms.b]\ntop_k = 1", "arm b: --top-k 1"),
        ("[arms.rate-0.1]", "needs quotes"),
        ("[arms.'../a']", "becomes a folder's"),
        ("[arms.a]\nafter = 'b'\n[arms.b]", "an arm above this one"),
        ("[arms.a]\n[arms.b]\nafter = 'a'\nmodel = 'c'", "not both"),
        ("[arms.a]\n[arms.b]\nmethod = 'vote'", "needs votes"),
        ("[arms.a]\n[arms.b]\nmethod = 'ttc'", "--targets"),
        ("[arms.a]\n[arms.b]\ndata = 'gone.jsonl'", "gone.jsonl"),
        ("[arms.a]\n[arms.b]\nconfig = 'gone.toml'", "gone.toml"),
        ("[arms.a]\n[arms.b]\nmethod = 'hints'\ndata = 'builtin:arithmetic?size=9'", "arm b"),
        ("[arms.a]\n[arms.b]\neval = []", "needs eval or holdout"),
        ("[arms.a]\n[arms.b]\neval = []\nholdout = 3", "other questions than a"),
        ("[arms.a]\n[arms.b]\nmax_new_tokens = 9", "another eval_max_new_tokens than a"),
        ("[arms.a]\n[arms.b]\nmodel = '/no/such/model'", "/no/such/model"),
    ],
)
def test_mistakes_are_refused_before_anything_runs(tiny_model, tmp_path, text, cause):
    with pytest.raises(stepwell.InputError, match=cause):
        stepwell.study(write_study(tmp_path, tiny_model, text), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_folder_with_other_files_is_left_alone(tiny_model, tmp_path):
    with pytest.raises(stepwell.InputError, match="holds no study"):
        stepwell.study(write_study(tmp_path, tiny_model, "[arms.a]"), tmp_path)
