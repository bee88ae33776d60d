"""Layouts and containers beyond those in tests/cases."""

import json
from datetime import datetime
from string import ascii_uppercase as LETTERS

import openpyxl
import pyarrow
import pyarrow.feather
import pytest
from datasets import ClassLabel, Dataset, DatasetDict
from typer.testing import CliRunner

import stepwell
from stepwell.cli import app
from stepwell.data.reading import read_sources, read_tasks
from stepwell.data.settings import DataSettings

ROWS = [{"question": "Two and two?", "answer": "4"}]


def read(data, **flags):
    return read_tasks(data, DataSettings(**flags))


@pytest.mark.parametrize(
    "row",
    [
        {"question": "Q", "choice0": "no", "choice1": "yes", "choice2": "", "label": 1},
        {"question": "Q", "Option 1": "yes", "Option 2": "no", "answer": 1},
        {"question": "Q", "option_a": "no", "option_b": "yes", "answer": "Option B"},
        {"question": "Q", "A": "no", "B": "yes", "C": "", "D": "", "answer": "B. yes"},
        {"question": "Q", "opa": "no", "opb": "nay", "opc": "yes", "cop": 2},
        {"question": "Q", "answerA": "no", "answerB": "yes", "label": "2"},
        {"question": "Q", "distractor1": "no", "distractor2": "nay", "correct_answer": "yes"},
        {"question": "Q", "incorrect_answers": ["no", "nay"], "correct_answer": "yes"},
        {"question": "Q", "mc1_targets": {"choices": ["yes", "no"], "labels": [1, 0]}},
        {"question": "Q", "options": {"A": "no", "B": "yes", "C": None}, "answer_idx": "B"},
        {"question": "Q", "options": "no|yes", "answer": "yes"},
        {"input": "Q", "target_scores": {"no": 0, "yes": 1}},
        {"Problem": "Q", "options": "a ) no , b ) vitamin C. too , c ) yes", "correct": "c"},
        {"goal": "Q", "sol1": "yes", "sol2": "no", "label": 0},
        {"ctx": "Q", "endings": ["yes", "no"], "label": "0"},
        {"sentence": "Q", "option1": "no", "option2": "yes", "answer": "2"},
        {"messages": [{"role": "user", "content": "Q"}], "choices": ["no", "yes"], "answer": "B"},
    ],
)
def test_options_reach_the_question(row):
    [task] = read([row])
    assert (task.kind, task.choices[LETTERS.index(task.answer)]) == ("choice", "yes")
    assert task.question.startswith("Q\nA. ") and "no" in task.choices
    assert task.messages in (None, ({"role": "user", "content": task.question},))


def test_the_right_option_has_no_fixed_place():
    rows = [{"question": "Q", "correct_answer": n, "distractors": [n + 1, n + 2, n + 3]} for n in range(40)]
    assert {task.answer for task in read(rows)} == set("ABCD")


@pytest.mark.parametrize(
    "extra", [{"a": 2, "b": 2}, {"op1": 2, "op2": 2}, {"answer1": 4, "answer2": "four"}, {"label": "easy"}]
)
def test_other_columns_are_left_alone(extra):
    [reading] = read_sources([ROWS[0] | extra], DataSettings())
    assert (reading.tasks, reading.report.unused) == (read(ROWS), list(extra))


@pytest.mark.parametrize(
    ("row", "question", "answers"),
    [
        ({"premise": "P", "hypothesis": "H", "label": "neutral"}, "Premise: P\nHypothesis: H", ["neutral"]),
        ({"article": "P.", "question": "Q", "answer": "4"}, "P. Q", ["4"]),
        ({"context": {"contexts": ["P", "R"]}, "question": "Q", "answer": "4"}, "P\nR Q", ["4"]),
        ({"question": "Q", "answers": {"text": ["x", "y", "x"], "answer_start": [1, 2, 1]}}, "Q", ["x", "y"]),
        ({"prompt": "Q", "reward_model": {"ground_truth": {"target": ["x", "y"]}}}, "Q", ["x", "y"]),
        ({"instruction": "Q", "output": "4", "text": "Q ### Response: 4"}, "Q", ["4"]),
        ({"instruction": "Q", "output": "A story.\nIt has no answer."}, "Q", []),
        ({"query": "Q", "response": "Add them.\nThe answer is: 4"}, "Q", ["4"]),
        ({"prompt": "Q", "completion": "4", "label": False}, "Q", []),
        ({"question": "Q", "answer": "So $\\boxed{2}$, $\\boxed{3}$ or $x = \\boxed{6}$."}, "Q", ["2, 3, 6"]),
        ({"question": "Q", "answer": "Half is 45.\nTherefore, the answer is: 72."}, "Q", ["72"]),
        ({"question": "Q", "solution": "<think>Add.</think><answer> 4 </answer>"}, "Q", ["4"]),
        ({"question": "Q\n\ttimes = 3\neq = 4", "answer": "4"}, "Q\n\ttimes = 3\neq = 4", ["4"]),
    ],
)
def test_questions_and_answers_are_whole(row, question, answers):
    [task] = read([row])
    assert (task.question, [*filter(None, [task.answer]), *task.other_answers]) == (question, answers)


def test_a_comment_is_no_question_beside_an_empty_one():
    assert len(read([*ROWS, {"question": "", "answer": "4", "comment": "to do"}])) == 1


def test_a_response_is_never_its_own_reference():
    chat = [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "4"}]
    for row, column in [({"question": "Q", "output": "4"}, "output"), ({"messages": chat}, "messages")]:
        assert stepwell.grade([row], response_column=column)[0]["correct"] is None


WORKED, PROGRAM = "Two and two make \\boxed{4}.", "def f():\n    return 4"


@pytest.mark.parametrize(
    ("row", "solution"),
    [
        ({"answer": "2 + 2 = 4\n#### 4"}, "2 + 2 = 4\n#### 4"),
        ({"answer": "2+2\n#### 4"}, "2+2\n#### 4"),
        ({"solution": WORKED}, WORKED),
        ({"solution": WORKED, "answer": 4}, WORKED),
        ({"rationale": WORKED, "choices": ["x", "y"], "answer": "A"}, WORKED),
        ({"messages": [{"role": "user", "content": "Q"}, {"role": "assistant", "content": WORKED}]}, WORKED),
        ({"code": PROGRAM, "test_list": ["assert f() == 4"]}, PROGRAM),
        ({"solutions": {"language": [2, 3], "solution": ["int f;", PROGRAM]}, "test_list": ["assert f()"]}, PROGRAM),
        ({"answer": "\\boxed{4}"}, None),
        ({"solution": "$4$", "answer": 4}, None),
        ({"answer": 4, "code": "A12"}, None),
    ],
)
def test_worked_solutions_are_kept(row, solution):
    [task] = read([{"question": "Q"} | row])
    assert (task.solution, task.labelled) == (solution, True)


def test_a_named_solution_column():
    rows = [{"question": "Q", "Steps": WORKED}]
    [task] = read(rows, solution_column="steps")
    assert (task.solution, task.answer) == (WORKED, "4")
    with pytest.raises(stepwell.InputError, match="--solution-column"):
        read(ROWS, solution_column="steps")
    assert read_tasks(ROWS, DataSettings(solution_column="steps"), split="test") == read(ROWS)


def test_saved_splits_and_arrow_files(tmp_path):
    other = [{"question": "One?", "answer": "1"}]
    DatasetDict(train=Dataset.from_list(ROWS), test=Dataset.from_list(other)).save_to_disk(tmp_path / "saved")
    pyarrow.feather.write_feather(pyarrow.Table.from_pylist(ROWS), tmp_path / "rows.feather")
    for name in ("saved", "saved/train", "saved/train/data-00000-of-00001.arrow", "rows.feather"):
        assert read(tmp_path / name) == read(ROWS)
    assert read(f"{tmp_path}/saved?split=test") == read(other)
    (tmp_path / "saved/train/data-00000-of-00001.arrow").write_bytes(b"cut")
    with pytest.raises(stepwell.InputError, match="not a whole saved data set"):
        read(tmp_path / "saved")
    with pytest.raises(stepwell.InputError, match="is a folder"):
        read(tmp_path)


def test_numbered_classes_get_their_names(tmp_path):
    names = ("neg", "pos", "mixed")
    data = Dataset.from_dict({"text": ["a", "b", "c"], "label": [1, 0, -1]})
    data = data.cast_column("label", ClassLabel(names=list(names)))
    data.to_parquet(tmp_path / "a.parquet")
    for source in (data, tmp_path / "a.parquet"):
        assert [(task.answer, task.labels) for task in read(source)] == [("pos", names), ("neg", names), (None, names)]


def test_workbook_cells_are_read_as_they_are_shown(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "a.xlsx"
    book.active.append(["Notes on this workbook"])
    sheet = book.create_sheet("train")
    sheet.append(["Week 1"])
    sheet.append(["Question", "Answer", "Remark"])
    day = datetime(2024, 1, 2)
    cells = [(0.1 + 0.2, "General"), (0.25, "0%"), (501, "00000"), (day, "yyyy-mm-dd"), (day, "d-mmm"), ("#REF!", "@")]
    for value, style in cells:
        sheet.append(["Q", value])
        sheet.cell(sheet.max_row, 2).number_format = style
    book.save(path)
    [reading] = read_sources(path, DataSettings())
    assert [task.answer for task in reading.tasks] == ["0.3", "25%", "00501", "2024-01-02"]
    assert [tally.examples for tally in reading.report.skipped.values()] == [["row 7"], ["row 8"]]

    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(stepwell.InputError, match=r"\?split=train"):
        read(path)
    assert read(f"{path}?split=train") == reading.tasks


def test_not_applicable_is_a_class_but_no_number(tmp_path):
    for header, answer in [("text,label", "N/A"), ("question,answer", None)]:
        (tmp_path / "a.csv").write_text(f"{header}\nQ,N/A\nR,yes\n")
        assert read(tmp_path / "a.csv")[0].answer == answer


def test_a_tsv_cell_may_hold_indented_lines(tmp_path):
    (tmp_path / "a.tsv").write_text('answer\tquestion\n1\t"def f():\n\treturn 1"\n')
    assert [task.question for task in read(tmp_path / "a.tsv")] == ["def f():\n\treturn 1"]


def test_inspect_lists_labels_and_unused_columns(tmp_path):
    rows = [{"text": "Broken", "label": "bug", "agent": "Ann"}, {"text": "Paid twice", "label": "billing"}]
    (tmp_path / "a.json").write_text(json.dumps({"comment": "mine", "rows": rows}))
    output = CliRunner().invoke(app, ["inspect", str(tmp_path / "a.json")]).output
    assert "Columns not used: agent\n" in output
    assert "Labels (2): billing, bug\n" in output
