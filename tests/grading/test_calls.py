import json
import random

import pytest

from stepwell.core import Group, Rollout, Task
from stepwell.evaluation.answers import agreed_answer
from stepwell.grading.call_syntax import written
from stepwell.grading.settings import RewardSettings
from stepwell.kinds import KINDS, worked_reply

PROPERTIES = {
    "port": {"type": "string"},
    "days": {"type": "integer"},
    "unit": {"type": "string", "default": "m"},
    "night": {"type": "boolean"},
    "depths": {"type": "array", "items": {"type": "number"}},
    "boat": {"anyOf": [{"type": "object", "properties": {"crew": {"type": "integer"}}}, {"type": "null"}]},
}
TOOLS = ({"type": "function", "function": {"name": "tide", "parameters": {"properties": PROPERTIES}}},)
ARGUMENTS = '{"port": "Cork", "days": 2}'
BARE = f'{{"name": "tide", "arguments": {ARGUMENTS}}}'
TAGGED = f"<tool_call>\n{BARE}\n</tool_call>"


def call(name="tide", **arguments):
    return {"name": name, "arguments": arguments}


CORK, OSLO = call(port="Cork", days=2), call(port="Oslo", days=2)


def task(*calls, tools=TOOLS):
    return Task(id="", question="Tides?", kind="call", answer=json.dumps(calls), tools=tools)


def verdict(reply, *calls, finish="stop", tools=TOOLS):
    text = reply if isinstance(reply, str) else written(reply)
    return KINDS["call"].grader(RewardSettings()).verdict(task(*calls, tools=tools), Rollout(text=text, finish=finish))


SYNTAXES = [
    TAGGED,
    f"<think>{written([OSLO])}</think>I will look.\n{TAGGED}",
    f"<tool_call>{BARE}",
    f"<|tool_call|>[{BARE}]",
    BARE,
    f"Here:\n```json\n[{BARE}]\n```",
    json.dumps({"tool_calls": [{"type": "function", "function": {"name": "tide", "arguments": ARGUMENTS}}]}),
    f'<|python_tag|>{{"type": "function", "name": "tide", "parameters": {ARGUMENTS}}}',
    '<|python_tag|>tide(port="Cork", days=2)',
    f"<function=tide>{ARGUMENTS}</function>",
    "<tool_call>\n<function=tide>\n<parameter=port>\nCork\n</parameter>\n<parameter=days>\n2\n</parameter>\n</function>",
    "<tool_call>tide\n<arg_key>port</arg_key><arg_value>Cork</arg_value><arg_key>days</arg_key><arg_value>2</arg_value></tool_call>",
    f"[TOOL_CALLS] [{BARE}]",
    f"[TOOL_CALLS]tide[ARGS]{ARGUMENTS}",
    '<|tool_call>call:tide{days:2,port:<|"|>Cork<|"|>}<tool_call|>',
    "<start_function_call>call:tide{days:2,port:<escape>Cork<escape>}<end_function_call>",
    "```tool_code\nprint(tide(port='Cork', days=2))\n```",
    f"<|channel|>analysis<|message|>Hm.<|channel|>commentary to=functions.tide <|constrain|>json<|message|>{ARGUMENTS}",
    f" to=functions.tide<|channel|>commentary json<|message|>{ARGUMENTS}<|call|>",
    f"<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>tide\n```json\n{ARGUMENTS}\n```<｜tool▁call▁end｜>",
    f"<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>tide<｜tool▁sep｜>{ARGUMENTS}<｜tool▁call▁end｜>",
    f"<|tool_call_begin|>functions.tide:0<|tool_call_argument_begin|>{ARGUMENTS}<|tool_call_end|>",
    "[tide(port='Cork', days=2)]",
    "[\n  tide(port='Cork', days=2),\n]",
    "Sure.\ntide(port='Cork', days=2)",
]


@pytest.mark.parametrize("reply", SYNTAXES)
@pytest.mark.parametrize("tools", [TOOLS, ()])
def test_each_way_of_writing_a_call(reply, tools):
    assert verdict(reply, CORK, tools=tools).correct
    assert not verdict(reply, OSLO, tools=tools).correct
    assert not verdict(reply).correct


@pytest.mark.parametrize(
    ("changes", "right"),
    [
        ({"days": 2.0}, True),
        ({"days": "2"}, True),
        ({"days": 2.5}, False),
        ({"port": 7}, False),
        ({"port": "7.0"}, False),
        ({"night": 1}, False),
        ({"unit": "m"}, True),
        ({"unit": "ft"}, False),
        ({"unit": None}, False),
        ({"depths": [1.0, "2"]}, True),
        ({"depths": [2, 1]}, False),
        ({"boat": {"crew": "3", "flag": None}}, True),
        ({"boat": None}, False),
        ({"speed": 1}, False),
    ],
)
def test_arguments_are_compared_by_the_schema(changes, right):
    wanted = {"port": "7", "days": 2, "night": True, "depths": [1, 2], "boat": {"crew": 3}}
    assert verdict([call(**wanted | changes)], call(**wanted)).correct is right


def test_a_call_keyed_by_its_name_needs_that_tool_on_offer():
    reply = '[{"tide": {"port": "Cork", "days": 2}}]'
    assert verdict(reply, CORK).correct
    assert not verdict('{"tide": {}}').correct
    assert verdict('{"weather": {"port": "Cork"}}').correct


def test_a_default_may_be_left_out_and_case_counts():
    assert verdict([CORK], call(port="Cork", days=2, unit="m")).correct
    assert not verdict([call(port="cork", days=2)], CORK).correct


def test_parallel_calls_have_no_order_and_credit_is_shared():
    assert verdict([OSLO, CORK], CORK, OSLO).correct
    assert verdict("[tide(port='Oslo', days=2), tide(port='Cork', days=2)]", CORK, OSLO).correct
    replies = [[CORK], [call(port="Cork", days=3)], [CORK, CORK], [call()], [call("tides", port="Cork", days=2)]]
    assert [verdict(reply, CORK).score for reply in replies] == pytest.approx([1, 0.6, 0.5, 0.2, 0])


@pytest.mark.parametrize(
    "reply",
    [
        written([call("delete_all"), CORK]),
        f"delete_all()\n{TAGGED}",
        f'[{{"name": "delete_all"}}, {BARE}]',
        "delete_all()\ntide(port='Cork', days=2)",
        f'{TAGGED}<tool_call>{{"name": "delete_all"}}</tool_call>',
        f'[{BARE}, {{"name": "delete_all"}}]',
        f'{TAGGED}<tool_call>{{"name": "delete',
        f"<tool_call>delete_all</tool_call>{TAGGED}",
        f"<tool_call>{BARE}}}</tool_call>",
    ],
)
def test_an_extra_or_broken_call_is_wrong(reply):
    assert verdict(reply, CORK).correct is False


@pytest.mark.parametrize(
    "reply", ["I can't.", "[]", "tide(port) needs a port.", "Write:\n```python\nmain()\n```", 'Try {"name": "Ana"}.']
)
def test_making_no_call_can_be_right(reply):
    assert verdict(reply).correct
    assert not verdict(reply, finish="length").correct
    assert verdict(reply, CORK).score == 0


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "<think>",
        "<tool_call>",
        "<tool_call>Let me see.</tool_call>",
        BARE[:-1],
        "[tide(port=",
        "tide('Cork')",
    ],
)
def test_a_malformed_call_is_not_no_call(reply):
    found = verdict(reply)
    assert (found.score, found.well_formed) == (0, False)


def test_marks_inside_an_argument_are_text():
    wanted = call(port=f"{TAGGED}\ntide(days=1)")
    assert verdict([wanted], wanted).correct


def test_accepted_values():
    loose = {"name": "tide", "accepted": {"port": ["Cork", "Oslo"], "days": ["", 2], "boat": [{"crew": [3, 4]}, ""]}}
    strict = {"name": "tide", "accepted": {"port": ["Cork"]}}
    assert verdict([call(port="cork"), call(port="Oslo", boat={"crew": 4})], loose, strict).correct
    assert verdict([call(port="Cork"), call(port="Oslo")], loose, strict).correct
    assert not verdict([call(days=2)], loose).correct
    assert not verdict([call(port="Cork", boat={"crew": 5})], loose).correct
    assert worked_reply(task(loose)) == written([call(port="Cork", days=2, boat={"crew": 3})])


def test_a_vote_returns_the_calls_as_json():
    texts = [
        "<tool_call>",
        written([CORK]),
        written([OSLO, CORK]),
        "[tide(days=2.0, port='Cork'), tide(port='Oslo', days=2)]",
    ]
    answer = agreed_answer(Group(task=task().without_labels(), rollouts=tuple(Rollout(text=t) for t in texts)), "any")
    assert (json.loads(answer["answer"]), answer["confidence"]) == ([CORK, OSLO], 0.5)


def test_a_reference_that_is_no_call_is_unscorable():
    assert verdict(TAGGED, {"port": "Cork"}).score is None


def test_damaged_replies_get_a_score():
    rng = random.Random(0)
    texts = ["<tool_call>" + "[" * 5000, '{"name": "tide", "arguments": ' + '{"a":' * 600 + "1" + "}" * 601]
    for _ in range(500):
        first, second = rng.sample(SYNTAXES, 2)
        texts.append(first[: rng.randrange(len(first))] + second[rng.randrange(len(second)) :])
    assert all(0 <= verdict(text, CORK, OSLO).score < 1 for text in texts)
