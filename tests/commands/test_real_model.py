"""End to end on a pretrained model. Skip these with `make test ARGS="-m 'not real_model'"`."""

import pytest
import tiny
import torch

import stepwell
from stepwell.rollouts.loading import load_judge

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
pytestmark = pytest.mark.real_model


def test_train_export_and_evaluate(tmp_path, caplog):
    questions = [{"question": f"What is {n} + 2?", "answer": n + 2} for n in range(16)]
    form = {"reply_start": "The answer is", "max_new_tokens": 6}
    run = {"method": "auto+goldilocks", "imitation_epochs": 0, "steps": 2, "prompts_per_step": 4}
    summary = stepwell.train(MODEL, questions[4:], eval=questions[:4], out=tmp_path / "run", **run, **form)
    metrics = tiny.lines(tmp_path / "run/metrics.jsonl")
    assert "plain ones" not in caplog.text
    assert 0 < metrics[0]["reward"] < 1
    assert metrics[0]["grad_norm"] > 0
    assert metrics[0]["logprob_gap"] < (1e-3 if "float32" in (tmp_path / "run/config.toml").read_text() else 0.1)
    assert metrics[0]["teacher_unseen"] == 4

    exported = stepwell.export(tmp_path / "run", tmp_path / "merged")
    assert stepwell.evaluate(exported, questions[:4], **form)["accuracy"] == summary["after"]["accuracy"]


def test_a_local_judge_decides_as_the_model_would_reply():
    judge, prompts = (
        load_judge(MODEL, "cpu"),
        ["Is the sky blue? Reply with one word, Yes or No.", "Do fish have legs?"],
    )
    tasks = [stepwell.Task(id="", question=prompt) for prompt in prompts]
    assert judge.choose(tasks, ["Yes", "No"]) == ["Yes", None]
    # So small a model says yes to everything, unless the two words change places.
    head, words = judge.policy.model.lm_head.weight.data, judge.renderer.tokenizer.convert_tokens_to_ids(["Yes", "No"])
    judge.policy.model.lm_head.weight = torch.nn.Parameter(head.index_copy(0, torch.tensor(words), head[words[::-1]]))
    assert judge.choose(tasks[:1], ["Yes", "No"]) == ["No"]
    row = {"question": "Why is the sky blue?", "answer": "air scatters blue light", "response": "Light is scattered."}
    [line] = stepwell.grade([row], judge=MODEL)
    assert (line["correct"], line["reason"]) == (True, "the judge said yes")


def test_sentence_embeddings_retrieve_the_targets_own_subject():
    code = [
        {"text": f"Write a function to {job}.", "test_list": ["assert f()"]}
        for job in ("sort a list", "split a string")
    ]
    stories = [{"question": f"Sam has {n} apples and eats 2. How many are left?", "answer": n - 2} for n in (5, 9)]
    targets = [
        "Write a Python function that reverses a list.",
        "Lena buys 4 pears and 3 plums. How much fruit has she?",
    ]
    assert [stepwell.select(code + stories, [{"question": text}], 1)[0]["kind"] for text in targets] == ["code", "math"]
