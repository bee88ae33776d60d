import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepwell import Group, Rollout, Task
from stepwell.grading.settings import RewardSettings
from stepwell.kinds.json import JsonGrader
from stepwell.rewards.voting import Voting

ORDER = '{"qty": 3, "to": {"city": "Oslo"}, "tags": ["a", "b"]}'


def verdict(answer, response, question="?", finish="stop"):
    task = Task(id="", question=question, kind="json", answer=answer)
    return JsonGrader(RewardSettings()).grade([(task, Rollout(text=response, finish=finish))])[0]


@pytest.mark.parametrize(
    "response",
    [
        '{"tags":["a","b"],"to":{"city":"Osl\\u006f"},"qty":3.0}',
        f"```json\n{ORDER}\n```\nSee [1], and {{this}}.",
        f'First {{"qty": 4}}. No, rather:\n{ORDER}',
        f'[THINK]{{"qty": 4}}[/THINK]<answer>{ORDER}</answer>',
        f"\\boxed{{{ORDER}}}",
        f'{ORDER}\nThe "tags" are ["a", "b"].',
    ],
)
def test_values_are_compared_and_not_their_spelling(response):
    assert verdict(ORDER, response).correct


@pytest.mark.parametrize(
    ("answer", "response", "score"),
    [
        (ORDER, ORDER.replace("3", "4"), 3 / 4),
        (ORDER, ORDER.replace("3", '"3"'), 3 / 4),
        ('["a", "b", "c", "d"]', '["b", "c", "d"]', 3 / 4),
        ('["a", "b"]', '["a", "a", "b"]', 2 / 3),
        ("[2, 5, 9]", "[9, 5, 2]", 1 / 3),
        ('["O", "O", "PER"]', '["PER", "O", "O"]', 1 / 3),
        ('{"steps": ["a", "b"]}', '{"steps": ["b", "a"]}', 0),
        ('[["Ana", "Ben"]]', '[["Ben", "Ana"]]', 0),
        ('[{"n": "a", "q": 1}, {"n": "b", "q": 2}]', '[{"n": "b", "q": 3}, {"n": "a", "q": 4}]', 2 / 4),
        (ORDER, ORDER.replace('"qty"', '"more": 1, "qty"'), 4 / 5),
        (ORDER, '{"qty": 3}', 1 / 4),
        (ORDER, "{}", 0),
        (ORDER, f"[{ORDER}]", 0),
        ('{"ok": true}', '{"ok": 1}', 0),
        ('{"a": null, "b": null, "c": [], "d": 1}', '{"a": null, "b": null, "c": [], "d": null}', 0),
        ('{"a": null, "b": 1}', '{"a": 2, "b": 1}', 1 / 2),
        ('{"a": 0, "b": false}', "{}", 0),
        ("[]", "{}", 0),
        ('{"id": 9007199254740993}', '{"id": 9007199254740992.0}', 0),
        ('["a"]', '{"0": "a"}', 0),
    ],
)
def test_each_field_earns_credit_but_only_the_whole_is_correct(answer, response, score):
    result = verdict(answer, response)
    assert (result.score, result.correct, result.solved, result.well_formed) == (score, False, False, True)


@pytest.mark.parametrize(
    "response",
    [
        "",
        "{'a': 1}",
        '{"a": 1',
        '{"outer": {"a": 1}, ',
        '{outer: {"a": 1}}',
        '{"a": 2} or {"a": 1}',
        '<think>{"a": 1}',
        pytest.param("[" * 50_000, id="deep"),
        pytest.param('{"a": ' + "9" * 9000 + "}", id="long"),
    ],
)
def test_broken_json_and_hedges_earn_nothing(response):
    result = verdict('{"a": 1}', response)
    assert (result.score, result.well_formed) == (0, False)


@pytest.mark.parametrize(
    ("answer", "response"),
    [
        ('{"a": null, "b": 1}', '{"b": 1}'),
        ('{"b": 1}', '{"a": null, "b": 1, "c": []}'),
        ('{"a": null}', "{}"),
        (ORDER, ORDER.replace('"a", "b"', '"b", "a"')),
        ('[["Oslo", "LOC"], ["Ana", "PER"]]', '[["Ana", "PER"], ["Oslo", "LOC"]]'),
        ('[{"n": "a", "t": ["x", "y"]}, {"n": "b"}]', '[{"n": "b", "t": null}, {"n": "a", "t": ["y", "x"]}]'),
    ],
)
def test_empty_fields_and_the_order_of_entities_make_no_difference(answer, response):
    assert verdict(answer, response).correct


def test_order_counts_where_the_question_asks_for_one():
    assert not verdict('["ant", "bee"]', '["bee", "ant"]', "Sort these: bee, ant").correct


def test_the_questions_own_example_earns_nothing():
    example = '{"qty": 0, "paid": true}'
    answer, question = '{"qty": 3, "paid": true}', f"Three were paid for. Reply like {example}"
    assert verdict(answer, example, question).score == 0
    assert verdict(answer, f"{answer}, as in {example}", question).correct


def test_reasons_and_broken_references():
    assert verdict(ORDER, ORDER.replace("Oslo", "Bonn")).reason == "3 of 4 fields are right; 'to.city' is wrong"
    assert verdict("{oops", "{}").score is None


def test_equal_values_vote_together():
    texts = ["[1, 2, 3]", '{"a": 1, "b": 2}', 'So: {"b":2.0,"a":1}', "[3, 2, 1]", "no idea"]
    group = Group(task=Task(id="", question="?", kind="json"), rollouts=tuple(Rollout(text=text) for text in texts))
    vote = Voting()(group)
    assert (vote.answer, vote.agrees) == ('{"a": 1, "b": 2}', (False, True, True, False, False))


scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=4)
values = st.recursive(scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner))


@given(values, values)
def test_any_value_matches_itself_and_full_credit_means_correct(first, second):
    assert verdict(json.dumps(first), json.dumps(first, indent=2, ensure_ascii=False)).correct
    result = verdict(json.dumps(first), json.dumps(second))
    assert (result.score == 1) is result.correct
