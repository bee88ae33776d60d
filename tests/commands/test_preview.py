"""`stepwell inspect --model`."""

import json
import shutil

import pytest
import tiny

import stepwell

ROWS = [{"text": f"Note {'x' * n}", "output": {"size": 10**n}} for n in range(6)]


@pytest.fixture
def rows(tmp_path):
    return tiny.write_lines(tmp_path / "rows.jsonl", ROWS)


def test_it_shows_what_a_run_asked_and_imitated(run, rows, quick):
    prompt = {"system_prompt": "Be brief.", "instruction": "Read: {question}", "reply_start": '{"size":'}
    stepwell.train(**quick | {"data": rows, "reward": None, "method": "sft", "steps": 1, "max_new_tokens": 12} | prompt)
    output = run("inspect", rows, "--model", quick["out"], "--json")[1]
    shown = {row["id"]: row for row in map(json.loads, output.splitlines())}
    imitated = tiny.lines(quick["out"] / "imitated.jsonl")
    assert len(imitated) == quick["prompts_per_step"]
    for line in imitated:
        row = shown[line["id"]]
        assert (row["prompt"], prompt["reply_start"] + row["reply"]) == (line["full_prompt"], f"{line['reply']}<end>")
    assert shown["1"]["prompt"] == '<bos><turn>s:Be brief.<end><turn>u:Read: Note<end><turn>a:{"size":'
    assert (shown["1"]["reply"], shown["1"]["reply_tokens"]) == (" 1}<end>", 4)


def test_it_counts_tokens_against_the_limits_without_weights(run, rows, tiny_model, tmp_path):
    model = shutil.copytree(tiny_model, tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors"))
    limits = ("--max-prompt-tokens", 16, "--max-new-tokens", 12, "--instruction", "")
    status, output, errors = run("inspect", rows, "--model", model, *limits)
    assert status == 0, errors
    assert output.splitlines()[-6:] == [
        "The first prompt, as the model gets it (12 tokens):",
        "  | <bos><turn>u:Note<end><turn>a:",
        "The reply that would be imitated (12 tokens):",
        '  | {"size": 1}<end>',
        "Prompts: 12 to 18 tokens. 2 of 6 exceed --max-prompt-tokens 16, and would be left out.",
        "Replies: 12 to 17 tokens. 5 of 6 exceed --max-new-tokens 12, and would be skipped.",
    ]


def test_bad_input_is_named(run, rows, tmp_path):
    assert "--system-prompt affects only the prompt. Add --model" in run("inspect", rows, "--system-prompt", "Hi")[2]
    status, _, errors = run("inspect", rows, "--model", tmp_path)
    assert (status, "Can't load the config of" in errors) == (2, True)


def test_with_tools_it_shows_them_and_the_recorded_episode(run, tiny_model, tmp_path):
    call = {"type": "function", "function": {"name": "calculator", "arguments": {"expression": "6*7"}}}
    turns = [{"role": "user", "content": "6*7?"}, {"role": "assistant", "content": "", "tool_calls": [call]}]
    turns += [{"role": "tool", "content": "42"}, {"role": "assistant", "content": "42"}]
    file = tiny.write_lines(tmp_path / "recorded.jsonl", [{"messages": turns}])
    row = json.loads(run("inspect", file, "--model", tiny_model, "--tool", "builtin:calculator", "--json")[1])
    assert '{"name": "calculator", "description"' in row["prompt"]
    assert row["reply"].endswith("</tool_response><end><turn>a:42<end>")
    assert row["reply_tokens"] == row["reply"].index("<end>") + 1
