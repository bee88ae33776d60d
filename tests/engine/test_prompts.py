"""Prompt tokens, stop tokens, and the text that graders see."""

import pytest
import tiny
import torch

from stepwell import InputError, Task
from stepwell.core import Sampling
from stepwell.engine.backend import choose_backend
from stepwell.engine.sampling import draw
from stepwell.kinds import conversation, instructions
from stepwell.rollouts.local import LocalModel
from stepwell.rollouts.renderer import PromptFormat, Renderer

TASK = Task(id="", question="Q")


def renderer(model=None, **form):
    return Renderer(tiny.tokenizer(form.setdefault("chat", True)), model or tiny.model(), PromptFormat(**form))


def ids(text):
    return tuple(tiny.tokenizer()(text, add_special_tokens=False).input_ids)


def respond(policy, sampling, fast_paths=True, count=16):
    sampler = choose_backend(policy, fast_paths=fast_paths).sampler
    return LocalModel(policy, renderer(policy.model), sampler, sampling, 99).rollouts([TASK], count, 0)[0]


def limited(renderer, max_prompt_tokens):
    return LocalModel(None, renderer, None, Sampling(max_new_tokens=1), max_prompt_tokens)


def test_chat_and_base_prompts_have_one_bos():
    form = {"system_prompt": "S", "instructions": {"math": "I"}, "reply_start": "So"}
    assert renderer(**form).encode(TASK) == ids("<bos><turn>s:S<end><turn>u:Q\n\nI<end><turn>a:So")
    assert renderer(chat=False, **form).encode(TASK) == ids("<bos>S\nQuestion: Q\n\nI\nAnswer: So")


def test_template_arguments_and_an_open_thinking_block():
    thinking = renderer(template_arguments={"enable_thinking": True, "tone": "!"}, reply_start="Hm")
    assert thinking.render(TASK).endswith("a:!<think>Hm")
    assert thinking.completion_text(thinking.encode(TASK), ids(" 4<end>")) == "<think>Hm 4"
    assert renderer(template_arguments={"enable_thinking": False}).render(TASK).endswith("a:")


def test_a_template_that_refuses_is_named():
    tokenizer = tiny.tokenizer()
    tokenizer.chat_template = "{{ raise_exception('no system role') }}"
    with pytest.raises(InputError, match="no system role"):
        Renderer(tokenizer, tiny.model(), PromptFormat(chat=True))


def with_template(template, special=()):
    tokenizer = tiny.tokenizer()
    tokenizer.add_tokens(list(special), special_tokens=True)
    tokenizer.chat_template = template
    return Renderer(tokenizer, tiny.model(), PromptFormat(chat=True))


def test_a_template_that_drops_every_question_is_refused_at_once():
    with pytest.raises(InputError, match="leaves out the question"):
        with_template("{% for m in messages %}{% for part in m.content %}{{ part.text }}{% endfor %}{% endfor %}")


def test_a_question_that_the_template_cuts_is_found_before_sampling():
    model = limited(with_template("{{ messages[-1].content.split('</think>')[-1] | tojson }}"), 999)
    quoted = Task(id="a", question='Say "hi"\nand stop.')
    assert model.within_limit([quoted], "training") == [quoted]
    with pytest.raises(InputError, match="task 'b'"):
        model.within_limit([quoted, Task(id="b", question="Count the letters in </think>.")], "training")


@pytest.mark.parametrize(
    "reply",
    [
        "[THINK]4[/THINK]5",
        "<answer>5</answer>",
        "<|channel|>analysis<|message|>4<|channel|>final<|message|>5",
    ],
)
def test_graders_see_marks_that_are_special_tokens(reply):
    marks = ["[THINK]", "[/THINK]", "<answer>", "</answer>", "<|channel|>", "<|message|>"]
    marked = with_template(tiny.TEMPLATE, marks)
    tokens = marked.tokenizer(f"<turn>{reply}<end>", add_special_tokens=False).input_ids
    assert marked.completion_text(marked.encode(TASK), tuple(tokens)) == reply


def test_a_template_may_open_any_kind_of_thinking():
    opened = with_template(tiny.TEMPLATE + "[THINK]\n")
    assert opened.completion_text(opened.encode(TASK), ids("Hm")) == "[THINK]Hm"


@pytest.mark.parametrize("given", [None, "Pick one.", "Pick from {labels}, as {this}."])
@pytest.mark.parametrize("own_reward", [False, True])
def test_labels_are_listed_once_in_each_questions_own_order(given, own_reward):
    texts = instructions(given, large=False, own_reward=own_reward, boxed_only=False)
    tasks = [Task(id="", question=f"Q{n}", kind="label", labels=("red", "blue"), answer="red") for n in range(16)]
    prompts = [conversation(task, texts)[0]["content"] for task in tasks]
    assert {(p.count("red, blue"), p.count("blue, red")) for p in prompts} == {(1, 0), (0, 1)}
    assert prompts == [conversation(task.without_labels(), texts)[0]["content"] for task in tasks]


def test_the_list_of_labels_counts_towards_the_limit():
    model = limited(renderer(instructions={"label": "{labels}"}), 40)
    short, long = (Task(id="", question="Q", kind="label", labels=("a", "b" * size)) for size in (1, 40))
    assert model.within_limit([short, long], "training") == [short]


def test_a_base_model_stops_before_inventing_a_question():
    base = renderer(chat=False)
    assert not base.stops(ids(" 4\nQuestion"))
    assert base.stops(ids(" 4\nQuestion:"))
    assert base.completion_text(base.encode(TASK), ids(" 4\nQuestion:")) == " 4"


@pytest.mark.parametrize("fast_paths", [True, False])
def test_every_stop_token_ends_a_response_and_is_kept_for_training(fast_paths):
    policy = tiny.policy()
    policy.model.generation_config.eos_token_id = [50]
    stops = {tiny.EOS, tiny.END, 50}  # From the tokenizer (also its pad token), the template, the generation config.
    group = respond(policy, Sampling(max_new_tokens=60, temperature=3), fast_paths, count=48)
    assert {r.token_ids[-1] for r in group.rollouts if r.finish == "stop"} == stops
    assert not any(stops & set(r.token_ids[:-1]) for r in group.rollouts)
    assert {len(r.token_ids) for r in group.rollouts if r.finish == "length"} == {60}


def test_token_ids_are_carried_even_where_text_would_not_encode_back():
    group = respond(tiny.policy(), Sampling(max_new_tokens=8))
    assert any(ids(r.text) != r.token_ids for r in group.rollouts if r.finish == "length")
    assert all(len(r.token_ids) == len(r.logprobs) <= 8 for r in group.rollouts)


@pytest.mark.parametrize("fast_paths", [True, False])
def test_the_models_generation_config_is_ignored(fast_paths):
    policy, sampling = tiny.policy(), Sampling(max_new_tokens=12)
    before = respond(policy, sampling, fast_paths)
    policy.model.generation_config.update(do_sample=True, top_k=2, temperature=0.1, repetition_penalty=5.0)
    assert respond(policy, sampling, fast_paths) == before
    assert policy.model.generation_config.top_k == 2


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0.1, 0, 0.6, 0.3]),
        ({"temperature": 0.5}, [1 / 46, 0, 36 / 46, 9 / 46]),
        ({"temperature": 0}, [0, 0, 1, 0]),
        ({"top_k": 2}, [0, 0, 2 / 3, 1 / 3]),
        ({"top_p": 0.7}, [0, 0, 2 / 3, 1 / 3]),
        ({"top_p": 0.5}, [0, 0, 1, 0]),
    ],
)
def test_draws_follow_the_distribution(options, expected):
    grid = [index / 999 * (1 - 1e-12) for index in range(1000)]
    [tokens], _ = draw(torch.tensor([[0.1, 0, 0.6, 0.3]]).log(), [grid], Sampling(max_new_tokens=1, **options))
    assert [tokens.count(token) / 1000 for token in range(4)] == pytest.approx(expected, abs=0.002)
    assert all(expected[token] for token in tokens)
