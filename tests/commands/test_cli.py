import json
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import tiny
import typer

from stepwell.cli import app
from stepwell.commands.cli import reference
from stepwell.commands.cli.help import OVERVIEWS

ROOT = Path(__file__).parents[2]
SETTINGS_PAGE = ROOT / "docs/settings.md"
FOR_EXPERTS = """
phase-reset synthesizer-reward synthesizer-box synthesizer-group-size synthesizer-temperature synthesizer-questions
capability-power reference-penalty cluster-penalty real-share pool-size consistency-votes
min-votes min-share copied-votes check-working guard-every guard-questions
teacher-lr teacher-epochs teacher-every rest-steps replay-size
tier-allocation tier-order tier-switches probe-tasks
decode-rows decode-burst cuda-graphs
repeats regularization eval-top-k judge-seconds judge-retries math-seconds
"""
ROWS = [
    {"id": "a", "question": "1+1?", "answer": 2.0, "response": "\\boxed{2}", "other": "3"},
    {"id": "b", "answer": 1, "response": "1"},
    {"id": "c", "question": "\x1b[2J[bold]é", "response": "1"},
    {"id": "d", "question": "Write f.", "test_list": ["assert f()"], "response": "f = lambda: 0"},
]


@pytest.fixture
def rows(tmp_path):
    return tiny.write_lines(tmp_path / "rows.jsonl", ROWS)


def test_train_eval_and_export(run, quick, tmp_path):
    config = tmp_path / "settings.toml"
    config.write_text('steps = 9\ngroup-size = 3\nthinking = true\nreply_start = "So"\n')
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in quick.items() if name != "group_size"]
    status, output, _ = run(
        "train", "--config", config, *flags, "--holdout", 8, "--no-thinking", "--chat-template-args", '{"tone": "!"}'
    )
    assert status == 0
    assert "Accuracy before: " in output
    assert "95% interval" in output
    saved = tomllib.loads((quick["out"] / "config.toml").read_text())
    assert (saved["steps"], saved["group_size"], saved["thinking"], saved["chat_template_args"]) == (
        3,
        3,
        False,
        {"tone": "!"},
    )
    assert all(
        text.startswith("So") for group in tiny.lines(quick["out"] / "rollouts.jsonl") for text in group["responses"]
    )

    result = json.loads(run("eval", "--model", quick["out"], "--data", quick["data"], "--samples", 2, "--json")[1])
    assert (result["questions"], result["sampling"]) == (
        40,
        {"max_new_tokens": 6, "temperature": 0.6, "top_p": 1, "top_k": 0},
    )
    assert run("export", quick["out"], "--out", tmp_path / "merged")[0] == 0
    assert (tmp_path / "merged/model.safetensors").exists()


def test_answer_prints_a_single_answer_or_lines(run, tutored_model, rows):
    flags = ["--model", tutored_model, "--max-new-tokens", 2, "--samples", 1]
    reply, last = run("answer", *flags, "--question", "12+20?")[1].splitlines()
    assert last == f"Answer: {reply} (confidence 100%)"
    lines = run("answer", *flags, "--data", rows, "--limit", 2)[1].splitlines()
    assert [json.loads(line)["id"] for line in lines] == ["a", "b", "c"]


@pytest.mark.parametrize("name", OVERVIEWS)
def test_help_is_short_and_every_flag_is_found_by_topic(run, name, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    command, short = typer.main.get_command(app).commands[name], run(name, "--help")[1]
    assert len(short.splitlines()) < 56
    assert set(OVERVIEWS[name].flags.split()) <= {option.name for option in command.params}
    for example in OVERVIEWS[name].examples:
        command.make_context(name, shlex.split(example.replace("\\\n", "")))
    topics = re.findall(r"\w+", short.partition("Topics:")[2].partition("Methods:")[0].partition("Settings for")[0])
    assert topics.pop() == "all"
    by_topic = "".join(command.get_help(about(command, topic)) for topic in topics)
    listed = set(re.findall(r"^  (?:-\w, )?(--[\w-]+)", by_topic.replace("[no-]", ""), re.MULTILINE))
    assert listed == {option.opts[0] for option in command.params if not option.hidden}


def test_settings_for_experts_are_only_on_the_settings_page(run):
    commands, page = typer.main.get_command(app).commands, SETTINGS_PAGE.read_text(encoding="utf-8")
    flags = {f"--{name}" for name in FOR_EXPERTS.split()}
    assert len(flags) == 36
    assert flags <= {option.opts[0] for option in commands["train"].params}
    assert flags <= set(re.findall(r"^- `(--[\w-]+)", page, re.MULTILINE))
    for name in commands:
        helps = [run(name, "--help")] + ([run(name, "--help", "all")] if name in OVERVIEWS else [])
        for status, output, _ in helps:
            shown = set(re.findall(r"--[\w-]+", output.replace("[no-]", "")))
            assert (status, bool(shown), shown & flags) == (0, True, set()), name


def about(command, topic):
    context = typer.Context(command)
    context.meta["topic"] = topic
    return context


def test_help_on_a_method(run):
    found = run("train", "--steps", 3, "--help", "ttcs")[1]
    assert ("--synthesizer-steps" in found, "--votes" in found, "--tier-policy" in found) == (True, True, False)
    status, _, errors = run("train", "--help", "samplng")
    assert (status, "Did you mean 'sampling'?" in errors) == (2, True)


def test_a_flag_of_trl_is_answered_with_ours(run):
    status, _, errors = run("train", "--max_completion_length", 8)
    assert (status, errors) == (2, "Error: No such option: --max_completion_length. Did you mean --max-new-tokens?\n")


def test_the_files_that_follow_from_the_settings_are_current():
    for path, text in reference.generated().items():
        assert (ROOT / path).read_text(encoding="utf-8") == text, f"Run: {reference.COMMAND}"


def test_grade_prints_a_line_for_every_row(run, rows):
    lines = [json.loads(line) for line in run("grade", rows)[1].splitlines()]
    assert [(line["id"], line["correct"]) for line in lines] == [("a", True), ("b", None), ("c", None), ("d", False)]
    assert json.loads(run("grade", rows, "--response-column", "other")[1].splitlines()[0])["correct"] is False


def test_inspect(run, rows):
    assert json.loads(run("inspect", rows, "--json")[1].splitlines()[0]) == {
        "id": "a",
        "kind": "math",
        "question": "1+1?",
        "answer": "2",
    }
    overview = run("inspect", rows)[1]
    assert all(text in overview for text in ("tests     <- test_list", "2 math, 1 code", "no question: line 2"))


def test_bad_input_exits_with_2_and_text_stays_text(run, rows, tmp_path):
    odd = tiny.write_lines(tmp_path / "odd.jsonl", [{"\x1b[2J[bold]:smile:": 1}])
    assert run("inspect", odd)[0] == 2
    assert "\\x1b[2J[bold]:smile:" in run("inspect", odd)[2]
    (tmp_path / "bad.toml").write_text("stepz = 1")
    for arguments, message in [
        (["train", "--config", tmp_path / "bad.toml"], "bad.toml: Unknown setting 'stepz'. Did you mean 'steps'?"),
        (["train", "--out", tmp_path / "none", "--resume"], "no run to resume"),
        (["grade", rows, "--response-column", "responses"], "Did you mean 'response'?"),
        (["export", tmp_path, "--out", tmp_path / "x"], "not a run folder"),
    ]:
        status, output, errors = run(*arguments)
        assert (status, output) == (2, "")
        assert message in errors


@pytest.mark.parametrize("arguments", [["--help"], ["train", "--help"], ["inspect", "FILE"], ["grade", "FILE"]])
def test_light_commands_never_import_torch(arguments, rows):
    command = [sys.executable, "-X", "importtime", "-m", "stepwell", *(rows if a == "FILE" else a for a in arguments)]
    imported = {
        line.rpartition("|")[2].strip()
        for line in subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    }
    assert "stepwell.cli" in imported
    assert not {"torch", "transformers"} & imported


def test_tiers_train_compare_and_report(run, tiny_model, tmp_path):
    rows = [
        {"text": f"Add {n}.", "code": f"f = lambda x: x + {n}", "test_list": [f"assert f(3) == {3 + n}"]}
        for n in range(3)
    ]
    data = tiny.write_lines(
        tmp_path / "code.jsonl", [*rows, {"id": "\x1b[2J", "text": "?", "test_list": ["assert f()"]}]
    )
    status, output, _ = run("tiers", "--data", data, "--out", tmp_path / "tiered.jsonl", "--tests-per-tier", 1)
    assert (status, "\x1b" in output) == (0, False)
    assert "Wrote 3 of 4 problems. 3 have all four tiers" in output
    flags = ["--model", tiny_model, "--data", tmp_path / "tiered.jsonl", "--holdout", 1, "--max-new-tokens", 2]
    flags += ["--method", "tarot", "--steps", 1, "--prompts-per-step", 2]
    assert run("train", *flags, "--out", tmp_path / "a", "--tier-policy", "average")[0] == 0
    assert run("train", *flags, "--out", tmp_path / "b", "--tier-weights", "4,3,2,1")[0] == 0
    assert tiny.lines(tmp_path / "b/metrics.jsonl")[0]["tier_weight"]["basic"] == 0.4
    status, output, _ = run("compare", tmp_path / "a", tmp_path / "b", "--html", tmp_path / "both.html")
    verdict, first, second = output.splitlines()[0], "tarot tier_policy=average", "tarot tier_policy=custom"
    assert (status, first in verdict, second in verdict, "could be chance: +0.0" in verdict) == (0, True, True, True)
    assert f"<h1>{verdict}</h1>" in (tmp_path / "both.html").read_text(encoding="utf-8")
    [arm] = json.loads(run("compare", tmp_path / "a", "--json")[1])["arms"]
    summary = json.loads((tmp_path / "a/summary.json").read_text())
    # Both training problems are checked, with the first and the last weights.
    assert (arm["accuracy"], arm["cost"]["rollouts"]) == (summary["after"]["accuracy"], 16 + 2 * 2)
    assert run("report", tmp_path / "a")[1].strip() == str(tmp_path / "a/report.html")
