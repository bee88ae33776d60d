"""Conversations, calls, queries and the other jobs that people bring."""

import json

import pytest
from datasets import ClassLabel, Dataset, Features, Value
from typer.testing import CliRunner

from stepwell.cli import app
from stepwell.data.forms import QuestionForm
from stepwell.data.near_copies import copies_of, duplicates
from stepwell.data.overlap import hold_out, question_key, without_questions
from stepwell.data.reading import read_sources
from stepwell.data.rows import task_row, write_rows
from stepwell.data.settings import DataSettings
from stepwell.runs.folder import RunFolder
from stepwell.runs.history import History, HistoryLog

PARAMETERS = {"type": "object", "properties": {"port": {"type": "string"}}, "required": ["port"]}
FUNCTION = {"name": "tide", "description": "Tide times.", "parameters": PARAMETERS}
TOOL = {"type": "function", "function": FUNCTION}
CALL = {"name": "tide", "arguments": {"port": "St John's"}}
TEXT_CALL = {"name": "tide", "arguments": json.dumps(CALL["arguments"])}
TAGGED = f"<tool_call>\n{json.dumps(CALL)}\n</tool_call>"
GLAIVE = f"""<functioncall> {{"name": "tide", "arguments": '{TEXT_CALL["arguments"]}'}}"""
QUERY, TABLE = "SELECT name FROM boats WHERE length > 9", "CREATE TABLE boats (name TEXT, length INT)"


def reading(data, questions_only=False, **flags):
    return read_sources(data, DataSettings(**flags), questions_only=questions_only)[0]


def read(*rows, **flags):
    return reading(list(rows), **flags).tasks


def turn(role, content, **rest):
    return {"role": role, "content": content, **rest}


def calling(port, **rest):
    function = {"name": "tide", "arguments": json.dumps({"port": port})}
    return turn("assistant", None, tool_calls=[{"id": "c1", "type": "function", "function": function}], **rest)


def shared(*turns):
    return [{"from": speaker, "value": text} for speaker, text in turns]


def voyage(first, second, closing="Both are at noon."):
    result = turn("tool", "noon", tool_call_id="c1")
    turns = [turn("user", f"Tides for {first}, then {second}?"), calling(first), result, calling(second), result]
    return {"messages": [*turns, turn("assistant", closing)], "tools": [TOOL]}


ASK = turn("user", "Tides?")
XLAM_TOOL = FUNCTION | {"parameters": {"port": {"type": "str"}}}
CALL_LAYOUTS = {
    "openai": {"messages": [ASK, calling("St John's")], "tools": [TOOL]},
    "legacy": {"messages": [ASK, turn("assistant", None, function_call=TEXT_CALL)], "functions": [FUNCTION]},
    "responses": {"input": [ASK, {"type": "function_call", "call_id": "c", **TEXT_CALL}], "tools": [FUNCTION]},
    "anthropic": {
        "messages": [ASK, turn("assistant", [{"type": "tool_use", "name": "tide", "input": CALL["arguments"]}])],
        "tools": [{"name": "tide", "description": "Tide times.", "input_schema": PARAMETERS}],
    },
    "trl": {"prompt": [ASK], "completion": [calling("St John's")], "tools": json.dumps([TOOL])},
    "padded": {"prompt": "Tides?", "answer": CALL | {"arguments": {"port": "St John's", "x": None}}, "tools": [TOOL]},
    "column": {"question": "Tides?", "tool_calls": [{"function": TEXT_CALL}], "tools": [json.dumps(TOOL)]},
    "xlam": {"query": "Tides?", "answers": json.dumps([CALL]), "tools": json.dumps([XLAM_TOOL])},
    "sharegpt": {
        "conversations": shared(("human", "Tides?"), ("function_call", json.dumps(CALL))),
        "tools": [FUNCTION],
    },
    "hermes": {
        "conversations": shared(
            ("system", f"Use <tools></tools>.\n<tools>\n{[TOOL]}\n</tools>"),
            ("human", "Tides?"),
            ("gpt", TAGGED),
            ("tool", "<tool_response>\nnoon\n</tool_response>"),
        )
    },
    "glaive": {
        "system": f"SYSTEM: Use them if required -\n{json.dumps(FUNCTION, indent=4)}\n",
        "chat": f"USER: Tides?\n\n\nASSISTANT: {GLAIVE} <|endoftext|>\n\n\nFUNCTION RESPONSE: noon\n\n\n"
        "ASSISTANT: It is at noon. <|endoftext|>",
    },
    "python": {"question": "Tides?", "ground_truth": ["""tide(port="St John's")"""], "function": FUNCTION},
    "toolace": {
        "system": f"Here are the functions: {json.dumps([FUNCTION])}",
        "conversations": shared(("user", "Tides?"), ("assistant", """[tide(port="St John's")]"""), ("tool", "noon")),
    },
    "verl": {"prompt": [ASK], "reward_model": {"ground_truth": f"<think>Hm.</think>{TAGGED}"}, "tools": [TOOL]},
}


@pytest.mark.parametrize("layout", CALL_LAYOUTS)
def test_every_layout_of_calls_gives_the_same_task(layout):
    [task] = read(CALL_LAYOUTS[layout])
    assert (task.kind, task.question, json.loads(task.answer), task.tools) == ("call", "Tides?", [CALL], (TOOL,))
    assert "John" not in str(task.messages) and "Tide times" not in str(task.messages)


def test_bfcl_is_joined_with_its_answers(tmp_path):
    function = FUNCTION | {"parameters": PARAMETERS | {"type": "dict"}}
    rows = [{"id": name, "question": [[ASK]], "function": [function]} for name in ("simple_0", "irrelevance_0", "x")]
    write_rows(tmp_path / "a.json", [*rows, {"id": "y", "question": [[ASK], [ASK]]}])
    (tmp_path / "possible_answer").mkdir()
    write_rows(
        tmp_path / "possible_answer/a.json", [{"id": "simple_0", "ground_truth": [{"tide": {"port": ["A", ""]}}]}]
    )
    found = reading(tmp_path / "a.json")
    assert [task.answer for task in found.tasks] == ['[{"name": "tide", "accepted": {"port": ["A", ""]}}]', "[]", None]
    assert {task.kind for task in found.tasks} == {"call"} and found.tasks[0].tools == (TOOL,)
    assert "multi-turn" in found.entries[-1].reason


def test_each_call_of_a_conversation_is_a_task():
    first, second, other = read(voyage("Cork", "Oslo"), CALL_LAYOUTS["openai"])
    assert [task.id for task in (first, second, other)] == ["1#1", "1#2", "2"]
    assert first.family == second.family != other.family == ""
    assert "Oslo" in second.answer and question_key(first) != question_key(second)
    assert second.messages[1]["tool_calls"][0]["function"] == {"name": "tide", "arguments": {"port": "Cork"}}
    assert second.messages[2:] == (turn("tool", "noon", tool_call_id="c1"),)
    assert [task.answer for task in read(voyage("Cork", "Oslo", "12"))][2:] == ["12"]
    assert len(reading([voyage("Cork", "Oslo")], questions_only=True).entries) == 1


def test_a_turn_without_weight_is_only_history():
    [task] = read({"messages": [ASK, calling("Cork", weight=0), turn("user", "No, Oslo."), calling("Oslo")]})
    assert "Oslo" in task.answer and len(task.messages) == 3


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [ASK, turn("assistant", "For which port?")]},
        {"query": "Tides?", "answers": "[]"},
        {"query": "Tides?", "answers": []},
        {"prompt": "Tides?", "completion": "For which port?"},
    ],
)
def test_no_call_can_be_the_answer(row):
    [task] = read(row | {"tools": [TOOL]})
    assert (task.kind, task.answer) == ("call", "[]")


@pytest.mark.parametrize(
    ("row", "kind"),
    [
        ({"question": "Q", "answer": {"name": "Ana", "age": 3}}, "json"),
        ({"question": "Q", "answer": [{"role": "cook", "name": "Ana"}]}, "json"),
        ({"question": "Q", "answer": "4", "tools": "hammer, saw", "system": "Windows 11", "schema": "v2"}, "math"),
        ({"question": "Q", "answer": "4", "sql": QUERY}, "math"),
        ({"question": "Q", "answer": "Select the first file from the menu"}, "judged"),
    ],
)
def test_lookalikes_keep_their_kind(row, kind):
    [task] = read(row)
    assert (task.kind, task.question, task.tools, task.messages, task.schema) == (kind, "Q", (), None, "")


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ({"messages": [turn("user", [{"type": "image_url", "image_url": {"url": "a.png"}}])]}, "image"),
        ({"problem": "<image>Find x.", "images": ["a.png"]}, "image"),
        ({"messages": [turn("narrator", "Once"), ASK]}, "unknown role 'narrator'"),
        ({"question": "Q", "tools": '[{"name": "tide",'}, "not valid JSON"),
        ({"messages": [ASK, turn("assistant", "", function_call={"name": "f", "arguments": "{a"})]}, "arguments"),
    ],
)
def test_what_cannot_be_kept_skips_the_row(row, reason):
    assert reason in reading([{"question": "Q"}, row]).entries[1].reason


@pytest.mark.parametrize(
    "row",
    [
        {"system": "Be brief.", "history": [["A", "B"]], "instruction": "Q", "output": "4"},
        {"system_prompt": "Be brief.", "history": [{"user": "A", "assistant": "B"}], "question": "Q", "answer": 4},
        {
            "messages": [turn("developer", "Be brief."), turn("user", [{"type": "text", "value": "Q"}])],
            "history": json.dumps(shared(("human", "A"), ("gpt", "B"))),
            "answer": 4,
        },
    ],
)
def test_other_columns_join_the_conversation(row):
    [task] = read(row)
    assert task.messages == (turn("system", "Be brief."), turn("user", "A"), turn("assistant", "B"), turn("user", "Q"))
    assert task.answer == "4"


@pytest.mark.parametrize(
    ("prompt", "ending"),
    [
        ("<|im_start|>user\nQ<|im_end|>\n<|im_start|>assistant\n", "4<|im_end|>\n"),
        ("<s>[INST] Q [/INST]", " 4 </s>"),
        ("<bos><start_of_turn>user\nQ<end_of_turn>\n<start_of_turn>model\n", "4<end_of_turn>"),
    ],
)
def test_a_templated_prompt_is_kept_without_its_reply(prompt, ending):
    for row in ({"prompt": prompt, "answer": 4}, {"text": prompt + ending}):
        [task] = read(row)
        assert (task.question, task.templated, task.answer) == (prompt, True, "4")


@pytest.mark.parametrize(
    ("row", "question", "database", "schema"),
    [
        ({"db_id": "sea", "query": QUERY, "question": "Q", "sql": {"from": []}}, "Q", "sea", ""),
        (
            {"db_id": "sea", "question": "Q", "evidence": "Long is 9.", "SQL": QUERY},
            "Q\nEvidence: Long is 9.",
            "sea",
            "",
        ),
        ({"question": "Q", "context": TABLE, "answer": QUERY}, "Q", None, TABLE),
        ({"sql_prompt": "Q", "sql_context": TABLE, "sql": QUERY}, "Q", None, TABLE),
        ({"instruction": "Q", "input": TABLE, "output": f"```sql\n{QUERY}\n```"}, "Q", None, TABLE),
        ({"text": "Q", "query": QUERY, "schema": "boats: name, length"}, "boats: name, length\n\nQ", None, ""),
        ({"messages": [turn("user", "Q"), turn("assistant", QUERY)], "db_id": "sea"}, "Q", "sea", ""),
    ],
)
def test_layouts_of_queries(row, question, database, schema):
    [task] = read(row)
    assert (task.kind, task.question, task.answer) == ("sql", question, QUERY)
    assert (task.database, task.schema) == (database, schema)


def test_questions_without_answers_show_their_kind():
    tasks = read(
        {"question": "Q", "db_id": "sea"}, {"question": "Q", "tools": [TOOL]}, {"question": "Q", "schema": PARAMETERS}
    )
    assert [task.kind for task in tasks] == ["sql", "call", "json"]
    assert json.loads(tasks[2].schema) == PARAMETERS


def test_questions_nested_under_a_passage(tmp_path):
    spans = [{"text": text, "answer_start": 0} for text in ("barley", "only barley")]
    paragraph = {
        "context": "It ground only barley.",
        "qas": [{"id": n, "question": "What?", "answers": spans} for n in "ab"],
    }
    (tmp_path / "squad.json").write_text(json.dumps({"version": "1.1", "data": [{"paragraphs": [paragraph]}]}))
    write_rows(tmp_path / "mrqa.jsonl", [{"header": {"split": "dev"}}, paragraph])
    for name in ("squad.json", "mrqa.jsonl"):
        tasks = reading(tmp_path / name).tasks
        assert [(task.id, task.question) for task in tasks] == [(n, "It ground only barley. What?") for n in "ab"]
        assert (tasks[0].answer, tasks[0].other_answers) == ("barley", ("only barley",))


def test_a_text_keeps_what_it_is_classified_about():
    spans = {"span1_text": "jar", "span2_text": "it"}
    tasks = read(*({"text": f"T{n}", "target": spans, "label": bool(n % 2)} for n in range(4)))
    assert tasks[1].answer == "True" and "jar" in tasks[1].question
    assert "catch" in read({"word": "catch", "sentence1": "A", "sentence2": "B", "label": 1})[0].question


@pytest.mark.parametrize(
    ("labels", "unlabelled"),
    [
        ([0, 1, 2, -1], 1),
        (["good", "bad", -1], 1),
        ([-1, -1], 2),
        ([-1, 0, 1], 0),
        ([-1, 1], 0),
        ([-2, -1, 0, 1, 2], 0),
    ],
)
def test_minus_one_is_no_label_unless_it_is_on_a_scale(labels, unlabelled):
    tasks = read(*({"text": "a" * n, "label": label} for n, label in enumerate(labels * 2, 1)))
    assert sum(not task.labelled for task in tasks) == 2 * unlabelled
    assert ("-1" in tasks[0].labels) == (not unlabelled)


def test_a_puzzles_target_is_not_its_answer():
    for row in ({"question": "Use these.", "nums": [3, 4, 5]}, {"question": "Use 3, 4 and 5 to make 17."}):
        found = reading([row | {"target": 17}])
        assert found.tasks[0].answer is None and "--reward" in found.report.unread_answers()
    assert read({"question": "Which is larger, 17 or 3?", "target": 17})[0].answer == "17"


def test_a_family_stays_on_one_side():
    tasks = read(*(voyage(f"pier {n}", f"dock {n}") for n in range(12)))
    rest, held = hold_out(tasks, 5)
    train = without_questions(rest, held)
    assert (len(held), len(train)) == (5, 18)
    assert {task.family for task in train}.isdisjoint(task.family for task in held)
    assert len(without_questions(tasks, read(voyage("pier 0", "dock 0", "Another ending."))[:1])) == 22


def test_other_tools_or_another_database_make_another_task():
    other = {"type": "function", "function": FUNCTION | {"name": "wind"}}
    settings = [{"tools": [TOOL, other]}, {"tools": [other]}, {"db_id": "sea"}, {"db_id": "air"}, {"context": TABLE}]
    tasks = read(*({"question": "How many boats are there?"} | setting for setting in settings))
    assert [without_questions(tasks, [task]) for task in tasks] == [[t for t in tasks if t != task] for task in tasks]
    copy = read({"question": "Question 1: How many boats are there?", "tools": [other, TOOL]})
    assert without_questions(tasks, copy) == tasks[1:]
    assert copies_of(tasks, tasks[:1]) == {0} and not duplicates(tasks)


JOBS = [voyage("Cork", "Oslo"), {"question": "Q", "db_id": "sea", "context": TABLE, "query": QUERY}]


@pytest.mark.parametrize("name", ["rows.jsonl", "rows.parquet"])
def test_written_rows_keep_what_a_task_is_asked_about(tmp_path, name):
    tasks = read(*JOBS, {"prompt": "<s>[INST] Q [/INST]", "answer": 4})
    write_rows(tmp_path / name, [task_row(task, n) for n, task in enumerate(tasks)])
    again = reading(tmp_path / name).tasks
    for field in ("question", "answer", "kind", "tools", "database", "schema", "family", "templated"):
        assert [getattr(task, field) for task in again] == [getattr(task, field) for task in tasks]
    assert again[1].messages == tasks[1].messages


def test_a_runs_history_knows_them_again(tmp_path):
    tasks, run = read(*JOBS), RunFolder(tmp_path)
    HistoryLog(run).begin(History(), History(tasks))
    unseen = read({"question": "Q", "db_id": "air", "query": QUERY})
    assert History.read(run).unseen(tasks + unseen) == unseen


def test_new_questions_get_the_tools_and_database_of_training():
    def asked(*rows):
        form = QuestionForm.model_validate(QuestionForm.of(read(*rows), {}).model_dump(mode="json"))
        return form.applied(read({"question": "New?"}), as_conversations=True)[0]

    call, query = asked(JOBS[0]), asked(JOBS[1])
    assert (call.kind, call.tools) == ("call", (TOOL,))
    assert (query.kind, query.database, query.schema) == ("sql", "sea", TABLE)
    assert asked(JOBS[1], JOBS[1] | {"db_id": "air"}).database is None


def test_new_questions_get_the_keys_labels_and_tables_of_training():
    def asked(rows, new):
        form = QuestionForm.of(read(*rows), {})
        return form.applied(read(new), as_conversations=True)[0]

    records = [{"text": f"T{n}", "answer": {"name": "Ana", "age": n}} for n in range(4)]
    assert json.loads(asked(records, {"text": "New"}).shared_schema) == {"name": "string", "age": "number"}
    sets = [{"text": "A", "intents": ["when", "card"]}, {"text": "B", "intents": ["cancel"]}]
    for new, answer in (({"text": "New"}, None), ({"text": "New", "intents": ["card"]}, '["card"]')):
        task = asked(sets, new)
        assert (task.kind, task.labels, task.answer) == ("multilabel", ("cancel", "card", "when"), answer)
    chats = [{"messages": [ASK, turn("assistant", QUERY)], "context": TABLE}]
    assert asked(chats, {"question": "New"}).messages == (turn("user", f"New\n\n{TABLE}"),)


def test_a_conversation_shows_its_json_schema():
    [task] = read({"messages": [ASK, turn("assistant", '{"port": "Cork"}')], "schema": PARAMETERS})
    assert json.dumps(PARAMETERS) in task.messages[0]["content"]


def test_lists_of_numbered_classes_get_their_names():
    features = Features({"text": Value("string"), "labels": [ClassLabel(names=["joy", "fear", "awe"])]})
    tasks = reading(Dataset.from_dict({"text": ["a", "b"], "labels": [[0, 2], []]}, features)).tasks
    assert [(task.kind, task.answer) for task in tasks] == [("multilabel", '["awe", "joy"]'), ("multilabel", "[]")]


@pytest.mark.parametrize(
    ("row", "said"),
    [
        (JOBS[0], "Kind call, because the answers are calls"),
        ({"question": "Why?", "answer": "The moon pulls on the sea, and so it rises. " * 4}, "Pass --judge MODEL"),
        ({"question": "Why?"}, "No answers were found. Name their column with --answer-column"),
    ],
)
def test_inspect_says_why_and_what_to_pass(tmp_path, row, said):
    write_rows(tmp_path / "rows.jsonl", [row])
    assert said in CliRunner().invoke(app, ["inspect", str(tmp_path / "rows.jsonl")]).stdout
