import csv
import gzip
import io
import json

import pyarrow
import pyarrow.parquet
import pytest
import tiny
from datasets import Dataset, DatasetDict
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

import stepwell
from stepwell.data import limits
from stepwell.data.columns import KNOWN_COLUMNS
from stepwell.data.reading import read_sources, read_tasks
from stepwell.data.settings import DataSettings

ROWS = [
    {"question": 'A café sells 27 "buns";\nhow many, then?', "answer": "27"},
    {"question": "Half of 5?", "answer": "2.5"},
]
PAIRS = [(row["question"], row["answer"]) for row in ROWS]
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
REUSING_FOLDER = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def read(data, **flags):
    return read_tasks(data, DataSettings(**flags))


def pairs(data, **flags):
    return [(task.question, task.answer) for task in read(data, **flags)]


def table(delimiter=",", header=("question", "answer"), rows=PAIRS):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows([header, *rows])
    return text.getvalue()


def parquet():
    sink = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), sink)
    return sink.getvalue()


@pytest.fixture
def file(tmp_path):
    def write(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(tmp_path / name)

    return write


FILES = {
    "a.jsonl": JSONL,
    "bom.jsonl": JSONL.encode("utf-8-sig"),
    "utf16.jsonl": JSONL.replace("\n", "\r\n").encode("utf-16"),
    "blank lines.jsonl": "\n" + JSONL.replace("\n", "\n\n{}\n"),
    "float.jsonl": JSONL.replace('"27"', "27.0").replace('"2.5"', "2.5"),
    "lines.json": JSONL,
    "a.json": json.dumps(ROWS, indent=1),
    "wrapped.json": json.dumps({"description": "mine", "data": ROWS}),
    "splits.json": json.dumps({"rows": ROWS, "meta": {"n": 2}}, indent=1),
    "columns.json": json.dumps({name: [row[name] for row in ROWS] for name in ROWS[0]}),
    "pandas.json": json.dumps({name: {str(i): row[name] for i, row in enumerate(ROWS)} for name in ROWS[0]}),
    "a.csv": table(),
    "a.tsv": table("\t"),
    "utf32.csv": table().encode("utf-32"),
    "utf16.txt": table("\t").encode("utf-16"),
    "semicolons.csv": "sep=;\n" + table(";").replace("\n", "\r\n"),
    "header.csv": table(header=(" Question ", "Final Answer")).encode("utf-8-sig"),
    "title.csv": "Question,\n,\n" + table() + ",\n\n",
    "total.csv": table() + "Total,29.5\n",
    "fenced.csv": "```csv\n" + table() + "```\n",
    "float.csv": table().replace(",27\n", ",27.0\n"),
    "a.parquet": parquet(),
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("compress", [False, True])
def test_every_form_gives_the_same_tasks(file, name, compress):
    content = FILES[name] if isinstance(FILES[name], bytes) else FILES[name].encode()
    path = file(f"{name}.gz", gzip.compress(content)) if compress else file(name, content)
    assert pairs(path) == PAIRS


@pytest.mark.parametrize(
    ("content", "message", "flags"),
    [
        (table().encode("cp1252"), "line 2: byte 0xE9.*--encoding cp1252", {"encoding": "cp1252"}),
        (table(";").replace("2.5", "2,5"), "line 4.*--decimal comma", {"decimal": "comma"}),
        (
            table(header=("Frage", "Lösung")),
            "--question-column",
            {"question_column": "frage", "answer_column": "Lösung"},
        ),
    ],
)
def test_an_ambiguity_names_the_flag_that_settles_it(file, content, message, flags):
    path = file("a.csv", content)
    with pytest.raises(stepwell.InputError, match=message):
        read(path)
    assert pairs(path, **flags) == PAIRS
    assert pairs(path + "?" + "&".join(f"{name}={value}" for name, value in flags.items())) == PAIRS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", "", "no rows"),
        ("a.jsonl", JSONL + '{"question": \n', "line 3: not valid JSON"),
        ("a.jsonl", JSONL + "[1]\n", "line 3: expected an object"),
        ("a.jsonl", JSONL + '{"a":' * 70 + "1" + "}" * 70, "line 3.*nested deeper"),
        ("a.json", "[" * 100_000, "nested deeper"),
        ("a.jsonl", '{"answer": ' + "9" * 5000 + "}", "4,300 digits"),
        ("a.jsonl", '{"frage": "?"}', r"no question in its columns \(frage\)"),
        ("a.json", json.dumps({"train": ROWS, "test": ROWS}), r"\?split=train"),
        ("a.jsonl.gz", gzip.compress(JSONL.encode(), mtime=0)[:-12], "cut short"),
        ("a.parquet", parquet()[:-20], "not a whole Parquet"),
        ("a.csv", "question,answer\nOne, two?,3\n", "line 2: 3 cells"),
        ("a.csv", 'question,answer\n"Open,1\nNext,2\n', "line 2: can't be split"),
        ("a.csv", "question,answer,Answer\n?,1,2\n", "2 columns are named"),
        ("a.csv", "question,answer\n,1\n", "line 2: no question"),
        ("a.csv", "question,answer\nQ,(3)\nR,3-\n", "line 2, line 3.*negative number"),
        ("a.xlsx", b"PK\x03\x04", "workbook"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_files_are_named(file, name, content, message):
    with pytest.raises(stepwell.InputError, match=f"{name}.*{message}"):
        read(file(name, content))


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("line", [2, 1500, 3000])
def test_a_byte_of_another_encoding_is_named_with_its_line(file, ending, line):
    lines = ["question,answer", *(f"Double {n}.,{2 * n}" for n in range(2999))]
    lines[line - 1] = "A café?,1"
    with pytest.raises(stepwell.InputError, match=f"line {line}: byte 0xE9.*--encoding"):
        read(file("a.csv", ending.join(lines).encode("cp1252")))


@pytest.mark.parametrize(
    ("content", "question"),
    [
        ("question\nOne; two?\nThree; four?\n", "One; two?"),
        ("Quiz, week 1\n\nquestion;answer;notes, if any\nOne, two?;2;\n", "One, two?"),
        ('question\tanswer\nSay "a", "b", "c"\t1\n', 'Say "a", "b", "c"'),
    ],
)
def test_the_header_settles_the_delimiter(file, content, question):
    assert read(file("a.csv", content))[0].question == question


def test_oversized_rows_are_refused_in_every_format(file, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROW_CHARACTERS", 20)
    for name in ("a.jsonl", "a.json", "a.csv", "a.parquet"):
        with pytest.raises(stepwell.InputError, match="larger than the limit"):
            read(file(name, FILES[name]))


CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Q"}]


@pytest.mark.parametrize(
    ("row", "kind", "answer"),
    [
        ({"question": "Q", "answer": "2 + 2 = <<2+2=4>>4\n#### 1,004"}, "math", "1,004"),
        ({"problem": "Q", "solution": "First \\boxed{1}, so $\\boxed{\\frac{1}{2}}$."}, "math", "\\frac{1}{2}"),
        ({"problem": "Q", "solution": "A proof that never states any result."}, "math", None),
        ({"prompt": CHAT, "reward_model": {"ground_truth": "4"}}, "math", "4"),
        ({"prompt": CHAT, "reward_model": {"ground_truth": ["4", "four"]}}, "math", "4"),
        ({"prompt": json.dumps(CHAT), "reward_model": "{'ground_truth': '[\"4\"]'}"}, "math", "4"),
        ({"messages": [*CHAT, {"role": "assistant", "content": "leak"}], "solution": "$4$"}, "math", "$4$"),
        ({"problem": "Q", "expected_answer": "4", "generated_solution": "\\boxed{5}"}, "math", "4"),
        ({"question": "Q", "final_answer": ["$1$", "$2$"], "solution": ["..."]}, "math", "$1$, $2$"),
        ({"question": "Q", "answer": "[1, 2]"}, "math", "[1, 2]"),
        ({"question": "Q", "answer": 0}, "math", "0"),
        ({"question": "Q", "answer": float("inf")}, "math", "\\infty"),
        ({"question": "Q", "answer": float("nan")}, "math", None),
        ({"question": "Q", "answer": "because the air scatters light"}, "judged", "because the air scatters light"),
        ({"kind": "verifier", "description": "D", "problem": "Q", "answer": "7", "tests": None}, "judged", "7"),
        ({"question": "Q", "choices": ["x", "y", "z"], "answer": 1}, "choice", "B"),
        ({"question": "Q", "options": "['x', 'y']", "answer": "y"}, "choice", "B"),
        ({"question": "Q", "choices": {"label": ["1", "2"], "text": ["x", "y"]}, "answerKey": "2"}, "choice", "B"),
        ({"question": "Q", "A": "x", "B": "y", "C": "z", "answer": "(b)"}, "choice", "B"),
    ],
)
def test_answer_layouts(row, kind, answer):
    [task] = read([row])
    assert (task.question.partition("\n")[0], task.kind, task.answer) == ("Q", kind, answer)
    assert task.messages in (None, tuple(CHAT))
    assert ("\nB. y" in task.question) == (kind == "choice")


def test_split_questions_are_joined():
    assert pairs([{"Body": "Ann has 2.", "Question": "How many?", "Answer": 2.0}]) == [("Ann has 2. How many?", "2")]


def test_a_files_choice_answers_are_read_one_way():
    def rows(*answers):
        return [{"question": "Q", "choices": ["2", "1", "7"], "answer": answer} for answer in answers]

    assert [task.answer for task in read(rows(0, 2))] == ["A", "C"]
    assert [task.answer for task in read(rows(1, 3))] == ["A", "C"]
    assert [task.answer for task in read(rows(1, 7))] == ["B", "C"]
    with pytest.raises(stepwell.InputError, match="--choice-answers"):
        read(rows(2))
    assert read(rows(2), choice_answers="text")[0].answer == "A"


ADD, ADD_SCRIPT = "def add(a, b): return a + b", "print(sum(map(int, input().split())))"
STDIO = {"inputs": ["1 2\n"], "outputs": ["3\n"]}


def test_code_layouts_grade_their_solutions():
    cases = [{"type": "stdin_stdout", "input": "1 2", "output": "3", "label": "medium", "fn_name": None}]
    corpus = {"kind": "code", "description": "D", "problem": "Q", "answer": None}
    layouts = [
        ({"text": "Q", "test_list": ["assert add(one, 2) == 3"], "test_setup_code": "one = 1"}, ADD),
        ({"prompt": "Q", "test_imports": ["import math"], "test_list": ["assert math.isclose(add(1, 2), 3)"]}, ADD),
        ({"question": "Q", "input_output": json.dumps(STDIO), "solutions": "[]"}, ADD_SCRIPT),
        ({"question": "Q", "input_output": {"inputs": [["1 2"]], "outputs": [["3"]]}}, ADD_SCRIPT),
        ({"question": "Q", "input_output": {"fn_name": "add", "inputs": [[1, 2]], "outputs": [[3]]}}, ADD),
        ({"problem": "Q", "verification_info": {"language": "python", "test_cases": cases}}, ADD_SCRIPT),
        ({"problem": "Q", "verification_info": repr({"language": "python", "test_cases": cases})}, ADD_SCRIPT),
        (corpus | {"tests": json.dumps(STDIO | {"testtype": "stdin", "fn_name": "", "time_limit": 1})}, ADD_SCRIPT),
        (
            corpus
            | {
                "tests": json.dumps(
                    {
                        "testtype": "functional",
                        "fn_name": "add",
                        "inputs": ["1\n2", {"a": 1, "b": 2}],
                        "outputs": ["3", 3],
                    }
                )
            },
            ADD,
        ),
        (
            corpus | {"tests": json.dumps({"testtype": "code", "inputs": ["assert add(1, 2) == 3"], "outputs": [""]})},
            ADD,
        ),
    ]
    right = stepwell.grade([row | {"response": code} for row, code in layouts])
    wrong = stepwell.grade([row | {"response": code.replace("+", "-").replace("sum", "max")} for row, code in layouts])
    assert [(a["correct"], b["correct"]) for a, b in zip(right, wrong, strict=True)] == [(True, False)] * len(layouts)
    tasks = read([row for row, _ in layouts])
    assert "add" in tasks[0].question
    assert tasks[5].suite.tests[0].tier == "intermediate"


def test_every_row_is_accounted_for(caplog):
    rows = [ROWS[0], {"answer": 1}, {"question": "\ud83d"}, {"question": "Q", "answer": b"1"}, {"question": "Q"}]
    [reading] = read_sources(rows, DataSettings())
    assert (len(reading.entries), len(reading.tasks), reading.report.unlabelled) == (5, 2, 1)
    read(rows)
    assert "skipped row 2: no question" in caplog.text


def test_sources_mix_with_distinct_ids(file):
    sources = [file("a.csv", table()), Dataset.from_list(ROWS), DatasetDict(train=Dataset.from_list(ROWS)), ROWS]
    tasks = read([*sources, [stepwell.Task(id="1", question="Q")], "builtin:arithmetic?size=3"])
    assert len({task.id for task in tasks}) == len(tasks) == 12


def test_hub_loader_takes_config_and_split(tmp_path, monkeypatch):
    """A folder with a data set card goes through the same loader as a Hub name."""
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    card = "---\nconfigs:\n"
    for config in ("easy", "hard"):
        card += f"- config_name: {config}\n  data_files:\n"
        for split in ("train", "test"):
            tiny.write_lines(tmp_path / f"{config}-{split}.jsonl", [{"question": f"{config} {split}", "answer": "1"}])
            card += f"  - split: {split}\n    path: {config}-{split}.jsonl\n"
    (tmp_path / "README.md").write_text(card + "---\n")
    assert pairs(f"hf:{tmp_path}?config=hard") == [("hard train", "1")]
    assert pairs(f"hf:{tmp_path}?config=easy&split=test") == [("easy test", "1")]
    with pytest.raises(stepwell.InputError, match="config=NAME"):
        read(f"hf:{tmp_path}?config=missing")


def test_builtin_arithmetic_is_distinct_right_and_split():
    train, test = read("builtin:arithmetic"), read("builtin:arithmetic?split=test&seed=3&size=900")
    assert len({task.question for task in train + test}) == 2900
    sums = [task for task in train if task.question.startswith("What is")]
    assert all(eval(task.question[8:-1]) == int(task.answer) for task in sums)


def test_reasoning_gym_uses_its_own_scorer_without_partial_credit():
    from stepwell.grading.settings import RewardSettings
    from stepwell.rewards.reference import ReferenceReward

    [task] = read("gym:countdown?size=1&min_numbers=3&max_numbers=3")
    texts = [f"<answer>({task.answer})</answer>", "<answer>1</answer>", ""]
    reward = ReferenceReward(RewardSettings())
    [verdicts] = reward.verdicts([stepwell.Group(task=task, rollouts=tuple(stepwell.Rollout(text=t) for t in texts))])
    reward.close()
    assert [verdict.score for verdict in verdicts] == [1, 0, 0]
    with pytest.raises(stepwell.InputError, match="Did you mean 'chain_sum'"):
        read("gym:chainsum")


def accounted_or_refused(data):
    try:
        [reading] = read_sources(data, DataSettings())
    except stepwell.InputError as error:
        return bool(str(error))
    skipped = sum(tally.count for tally in reading.report.skipped.values())
    return len(reading.entries) == len(reading.tasks) + skipped and all(task.question for task in reading.tasks)


@REUSING_FOLDER
@given(st.sampled_from(list(FILES)), st.integers(0, 300), st.integers(0, 5), st.binary(max_size=6))
def test_damaged_files_never_crash(file, name, position, removed, inserted):
    content = FILES[name] if isinstance(FILES[name], bytes) else FILES[name].encode()
    position %= len(content)
    assert accounted_or_refused(file(name, content[:position] + inserted + content[position + removed :]))


KEYS = [name for names in KNOWN_COLUMNS.values() for name in names[:4]]
KEYS += ["choice0", "choice1", "distractors", "output", "labels", "stem", "from", "value", "answer_start", "context"]
KEYS += ["mc1_targets", "target_scores", "target", "language", "solutions", "normalized_aliases", "aliases"]
KEYS += [
    "role",
    "content",
    "inputs",
    "outputs",
    "fn_name",
    "text",
    "label",
    "kind",
    "input",
    "entry_point",
    "test_cases",
]
leaves = (
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | st.sampled_from(["[]", "{", "user"])
)
values = st.recursive(
    leaves,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=400)
@given(st.lists(st.dictionaries(st.sampled_from(KEYS), values, max_size=4), min_size=1, max_size=3))
def test_odd_rows_never_crash(rows):
    assert accounted_or_refused([{"question": "Q"} | row for row in rows])


@REUSING_FOLDER
@given(
    st.lists(
        st.tuples(st.text('ab ,;"\t\né', min_size=1).map(lambda text: f"Q{text}?"), st.integers().map(str)), min_size=1
    ),
    st.sampled_from(",;\t"),
)
def test_tables_round_trip(file, rows, delimiter):
    # In TSV, a cell whose first line has a tab can look just like rows that quote nothing.
    assume(delimiter != "\t" or not any("\t" in text.partition("\n")[0] and "\n" in text for text, _ in rows))
    assert pairs(file("a.csv", table(delimiter, rows=rows))) == rows
