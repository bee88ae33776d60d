"""Imitating what the data knows, and what a stronger model knows."""

import json
from importlib.metadata import distribution

import pytest
import tiny

import stepwell
from stepwell import InputError, Rollout, Task
from stepwell.core.thinking import outside_thinking
from stepwell.grading.settings import RewardSettings
from stepwell.kinds import KINDS
from stepwell.methods.registry import find_method
from stepwell.reports.sentences import AGREEMENT, training_text
from stepwell.rollouts.renderer import PromptFormat, Renderer

NUMBERS = range(12)
SUMS = [{"question": f"{n + 100}+2?", "answer": n + 102} for n in NUMBERS]
SOLVED = [row | {"solution": f"so it is {row['answer']}"} for row in SUMS]
LABELS = [{"text": f"Item {n * 7919}", "label": ("even", "odd")[n % 2]} for n in NUMBERS]
TOOLS = [{"type": "function", "function": {"name": "go", "description": "Goes.", "parameters": {"type": "object"}}}]
TABLE = "CREATE TABLE t (a INT); INSERT INTO t VALUES (1);"
JOBS = {
    "label": (LABELS, "even"),
    "json": ([{"question": f"Item {n}", "answer": {"n": n}} for n in NUMBERS], '{"n": 0}'),
    "text": ([{"question": f"City {n}?", "answer": f"Port {'ABCDEFGHIJKL'[n]}bo"} for n in NUMBERS], "Port Abo"),
    "choice": ([{"question": f"Which {n}?", "choices": ["x", "y"], "answer": "B"} for n in NUMBERS], "B"),
    "sql": (
        [
            Task(id=str(n), question=f"Add {n}", kind="sql", schema=TABLE, answer=f"SELECT a + {n} FROM t")
            for n in NUMBERS
        ],
        "SELECT a + 0 FROM t",
    ),
    "call": (
        [{"question": f"Go {n}", "tools": TOOLS, "answer": [{"name": "go", "arguments": {"n": n}}]} for n in NUMBERS],
        '{"name": "go", "arguments": {"n": 0}}',
    ),
}


def wordy(prompt):
    return "I would say that it comes to 0."


def told(summary):
    return training_text(summary, find_method(summary["method"]).sections)


@pytest.mark.parametrize("method", ["auto", "sft"])
@pytest.mark.parametrize("kind", JOBS)
def test_the_answers_of_every_kind_are_imitated(scripted_run, kind, method):
    data, first = JOBS[kind]
    run = scripted_run(data, wordy, method=method, max_new_tokens=None, prompts_per_step=12)
    assert run.summary["question_form"]["kind"] == kind
    assert any(first in reply for reply in run.imitated)
    assert all(reply.endswith("<end>") for reply in run.imitated)
    assert not run.lines("metrics")[0]["response_tokens"]


def test_a_label_that_the_model_never_gives_is_learnt(scripted_run):
    rows = [{"question": f"{n + 10}+20?", "answer": "Z" if n else "Y", "kind": "label"} for n in range(40)]
    run = scripted_run(rows, instruction="", steps=8, lr=0.01, lora_rank=0, holdout=5)
    assert (run.summary["before"]["accuracy"], run.summary["after"]["accuracy"]) == (0, 1)


def test_imitation_comes_first_at_a_falling_rate_and_then_only_where_a_group_fails(scripted_run):
    run = scripted_run(LABELS, lambda _: "even", imitation_epochs=2, steps=4, lr=None, race=False)
    steps = run.lines("metrics")
    assert [bool(step["response_tokens"]) for step in steps] == [False, False, True, True]
    assert [step["lr"] for step in steps] == pytest.approx([2.4e-3, 0.8e-3, 1e-4, 1e-4])
    failed = [line for line in run.lines("rollouts") if not any(line["rewards"])]
    assert run.imitated[24:] == ["odd<end>"] * len(failed) != []


def test_the_weights_that_imitation_left_are_checked_before_rewards_change_them(scripted_run):
    rows = [{"text": f"Item {n * 7919}", "label": ("even", "odd")[n % 2]} for n in range(100)]
    run = scripted_run(rows, lambda _: "even", imitation_epochs=0.3, steps=4, validation=16, race=False)
    assert [check["step"] for check in run.lines("validation")] == [0, 2, 4, 4]


@pytest.mark.parametrize(
    ("data", "reply", "imitated"),
    [
        (SUMS, wordy, None),
        (SUMS, lambda _: "7", "102<end>"),
        (SOLVED, wordy, "so it is 102<end>"),
        (SOLVED, lambda prompt: f"It comes to {int(prompt.partition('u:')[2][:3]) + 2}", None),
        (LABELS, lambda _: f"<think>{'Let me see. ' * 5}</think>even", None),
    ],
    ids=["reasons", "states answers", "out of reach", "within reach", "thinks"],
)
def test_no_model_is_taught_to_skip_reasoning_or_to_give_up_its_own(scripted_run, data, reply, imitated):
    run = scripted_run(data, reply, race=False, max_new_tokens=100, steps=3)
    assert ("imitate" in run.summary["method"]) == bool(imitated)
    assert not imitated or imitated in run.imitated


def test_solutions_that_the_grader_would_reject_are_not_used(scripted_run, caplog):
    assert "imitate" not in scripted_run(SOLVED, wordy, stop="is").summary["method"]
    assert "12 of 12 fail as replies" in caplog.text


def exact(completions, label, **_):
    return [float(text == wanted) for text, wanted in zip(completions, label, strict=True)]


def tagged(completions, **_):
    return [float(text.startswith("<answer>")) for text in completions]


@pytest.mark.parametrize(("reward", "imitates"), [(exact, True), (tagged, False), ([exact, tagged], False)])
def test_under_your_own_reward_only_answers_that_earn_all_of_it_are_imitated(scripted_run, reward, imitates):
    assert bool(scripted_run(LABELS, wordy, reward=reward).imitated) == imitates


def test_plain_grpo_imitates_nothing(scripted_run):
    assert scripted_run(LABELS, lambda _: "even", method="uniform", steps=3).imitated == []


def test_an_imitating_run_resumes_exactly(quick, tutored_model, tmp_path, monkeypatch):
    settings = quick | {"model": tutored_model, "data": LABELS, "reward": None, "imitation_epochs": 3, "steps": 5}
    stepwell.train(**settings | {"out": tmp_path / "whole"})
    with monkeypatch.context() as patch, pytest.raises(stepwell.RunInterrupted):
        stop = "stepwell.loop.run.Run._honour_stop"
        patch.setattr(stop, lambda run: exec("raise KeyboardInterrupt") if run.record.step == 2 else None)
        stepwell.train(**settings)
    stepwell.train(**settings, resume=True)
    assert tiny.outcome(quick["out"]) == tiny.outcome(tmp_path / "whole")


@pytest.mark.parametrize("family", ["qwen3", "qwen3_5_think", "gptoss", "deepseekv3", "glm4_7", "llama3_1"])
def test_an_imitated_reply_stands_where_the_template_puts_an_answer(family):
    tokenizer = tiny.tokenizer()
    tokenizer.chat_template = distribution("trl").locate_file(f"trl/chat_templates/{family}.jinja").read_text("utf-8")
    renderer, task = Renderer(tokenizer, tiny.model(), PromptFormat(chat=True)), Task(id="", question="?", answer="3")
    prompt, reply = renderer.encode(task), renderer.reply_tokens("It is 3.")
    text = renderer.completion_text(prompt, reply)
    assert outside_thinking(text).strip() == "It is 3."
    assert KINDS["math"].grader(RewardSettings()).verdict(task, Rollout(text=text)).solved
    header = {"qwen3": "<think>\n\n</think>\n\n", "gptoss": "<|channel|>final<|message|>"}.get(family, "")
    assert tokenizer.decode(reply).startswith(header)


def solving(prompt):
    number = int(prompt[:3])
    return f"<think>Hm.</think>Adding two to it gives me {number + 2 if number % 4 else 0}"


def knows_odd_ones(prompt):
    number = int(prompt.partition("u:")[2][:3])
    return f"I would say that it comes to {number + 2 if number % 2 else 0}."


@pytest.fixture
def distilled(scripted_run, endpoint):
    endpoint.script = [solving]
    return lambda *given, **more: scripted_run(*given, distill_url=endpoint.url, max_new_tokens=64, race=False, **more)


@pytest.mark.parametrize("epochs", [0, 1])
def test_the_stronger_model_is_asked_once_about_what_fails_and_only_right_replies_are_kept(distilled, endpoint, epochs):
    run = distilled(SUMS, knows_odd_ones, steps=6, imitation_epochs=epochs)
    asked = sorted(body["messages"][-1]["content"][:3] for _, _, body in endpoint.requests)
    assert asked == ["100", "102", "104", "106", "108", "110"]
    kept = {f"Adding two to it gives me {number}" for number in (104, 108, 112)}
    assert {line["reply"] for line in run.lines("distilled")} == kept
    assert {reply.removesuffix("<end>") for reply in run.imitated if "Adding" in reply} == kept
    assert "asked 6 questions (0 from the cache), and 3 of its replies were accepted" in told(run.summary)
    again = distilled(SUMS, knows_odd_ones, steps=6, imitation_epochs=epochs)
    assert (len(endpoint.requests), again.summary["distillation"]["cached"]) == (6, 6)


def test_known_answers_cost_the_stronger_model_nothing(distilled, endpoint):
    assert distilled(LABELS, wordy, steps=2).imitated
    assert endpoint.requests == []


@pytest.mark.parametrize(
    ("reply", "kind", "imitated"),
    [
        (lambda prompt: ("Even.", "Odd.")[int(prompt.split()[1]) % 2], "label", "Even<end>"),
        (lambda prompt: f'```json\n{{"n": {prompt.split()[1]}}}\n```', "json", '{"n": 0}<end>'),
        (lambda prompt: f"I count them all, and so the answer is {prompt.split()[1]}", "math", "the answer is 0<end>"),
    ],
)
def test_without_answers_it_labels_the_data_and_the_verdict_says_so(distilled, endpoint, reply, kind, imitated):
    endpoint.script = [reply]
    rows = [{"question": f"Item {n * 7919}"} for n in range(20)]
    run = distilled(rows, wordy, steps=2, eval=[{"question": "Item 5"}, {"question": "Item 18"}])
    assert run.summary["question_form"]["kind"] == kind
    assert any(text.endswith(imitated) for text in run.imitated)
    assert AGREEMENT in told(run.summary)
    assert AGREEMENT in (run.folder / "adapter/README.md").read_text()
    assert distilled(
        rows, wordy, steps=3, eval=[{"question": "Item 5"}, {"question": "Item 18"}], out=run.folder, resume=True
    )
    assert len(endpoint.requests) == 22


def test_real_answers_in_the_evaluation_make_a_real_verdict(distilled):
    run = distilled([{"question": row["question"]} for row in SUMS[2:]], wordy, eval=SUMS[:2])
    assert AGREEMENT not in told(run.summary)


def test_a_local_model_teaches_too(scripted_run, tutored_model):
    rows = [{"question": f"{n}+10?", "answer": digit} for n in range(10, 16) for digit in "1234"]
    run = scripted_run(rows, wordy, distill_from=tutored_model, instruction="", steps=2)
    usage = run.summary["distillation"]
    assert (usage["asked"], usage["accepted"], usage["generated_tokens"]) == (24, 6, 12)
    with pytest.raises(InputError, match=r"--distill-from.*--distill-url"):
        scripted_run(rows, wordy, distill_from=str(run.folder / "missing"))


def test_an_endpoint_is_shown_the_tools_and_its_calls_are_read():
    from stepwell.rollouts.endpoint import _completion

    call = {"id": "1", "type": "function", "function": {"name": "go", "arguments": '{"n": 1}'}}
    reply = {"choices": [{"message": {"content": None, "tool_calls": [call]}}], "usage": {"completion_tokens": 9}}
    rollout = _completion(json.dumps(reply).encode())
    assert ('{"name": "go", "arguments": {"n": 1}}' in rollout.text, rollout.length) == (True, 9)
