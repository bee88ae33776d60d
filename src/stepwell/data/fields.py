"""Which columns may hold each field, judged by the columns that stand beside them."""

from dataclasses import dataclass
from typing import Any

from stepwell.data.columns import (
    CLASS_COLUMNS,
    CLASS_LIST_COLUMNS,
    OTHER_QUESTIONS,
    PROBLEM_COLUMNS,
    TEXT_COLUMNS,
    Columns,
    has_column,
    normal_name,
    present,
)
from stepwell.data.options import OptionColumns, option_columns
from stepwell.data.suites import PART_COLUMNS, SCRIPT_COLUMNS, TRUTH_COLUMNS

REPLY_COLUMNS = ("output", "completion", "response", "generated_solution")
CHOICE_ANSWER_COLUMNS = (
    *("label", "correct", "correct_option", "correct_choice", "correct_answer_num"),
    *("answer_idx", "answer_index", "gold", "cop"),
)
CALL_COLUMNS = ("tool_calls", "tool_call", "function_calls", "function_call", "calls", "expected_calls")
PROGRAM_COLUMNS = ("code", "solution_code")


@dataclass(frozen=True, slots=True)
class Fields:
    """Each holds only the paths that such a row can have, in order of preference."""

    question: tuple[str, ...]
    answer: tuple[str, ...]
    choice_answer: tuple[str, ...]
    solution: tuple[str, ...]
    program: tuple[str, ...]
    options: OptionColumns | None
    may_have_tests: bool
    may_have_focus: bool
    """Whether it is a text to classify, beside which a column may say with regard to what."""
    declares_kind: bool
    reply_answers: bool
    """Whether a conversation's closing reply stands in for an answer column."""


def fields_of(keys: tuple[Any, ...], columns: Columns, responses: str | None, has_spans: bool) -> Fields:
    """`responses` is the column being graded, which must not become its own reference.

    With `has_spans`, the column `target` holds a part of the question, as in WSC.
    """
    graded = (responses,)
    replies = tuple(name for name in REPLY_COLUMNS if not has_column(graded, (name,)))

    question = present(keys, columns.paths["question"])
    if "question" not in columns.named:
        question = question or present(keys, OTHER_QUESTIONS)
        # A column that was named for another field is the question only if no other can be.
        question = tuple(path for path in question if path not in columns.taken) or question
        if "instruction" in question and has_column(keys, ("output",)):
            # Alpaca's `text` is the whole example, with its output.
            question = tuple(path for path in question if path != "text")

    answer = choice_answer = present(keys, columns.paths["answer"])
    reply_answers = False
    if "answer" not in columns.named:
        if answer == ("target",) and has_column(keys, ("label",)) and has_spans:
            answer = choice_answer = ()
        answer = answer or present(keys, tuple(name for name in CALL_COLUMNS if name not in columns.taken))
        if not answer:
            answer = _stand_in(keys, question, columns, replies)
            reply_answers = not answer and not has_column(graded, question)
        choice_answer = (*choice_answer, *present(keys, CHOICE_ANSWER_COLUMNS)) or answer
        answer += present(keys, ("verification_info.ground_truth",))

    solution = program = present(keys, columns.paths["solution"])
    if "solution" not in columns.named:
        program += present(keys, (*PROGRAM_COLUMNS, *replies))
    options = None if "choices" in columns.named else option_columns(keys)
    return Fields(
        question=question,
        answer=answer,
        choice_answer=choice_answer,
        solution=solution,
        program=program,
        options=options,
        may_have_tests=has_column(keys, (*columns.paths["tests"], *SCRIPT_COLUMNS, *PART_COLUMNS, *TRUTH_COLUMNS)),
        may_have_focus="question" not in columns.named and has_column(question, TEXT_COLUMNS) and "label" in answer,
        declares_kind=has_column(keys, ("kind",)),
        reply_answers=reply_answers,
    )


def _stand_in(
    keys: tuple[Any, ...], question: tuple[str, ...], columns: Columns, replies: tuple[str, ...]
) -> tuple[str, ...]:
    """The column, if any, that answers a row with none of the known answer columns."""
    if "completion" in replies and has_column(keys, ("completion",)) and has_column(keys, ("label",)):
        return ()  # Preference data, whose label says whether the completion is a good one.
    worked = (*(columns.paths["solution"] if "solution" in columns.named else ()), *replies)
    # Beside a problem, a category is its subject. Beside a text, it is the answer.
    name = normal_name(question[0]) if question else ""
    if name in PROBLEM_COLUMNS:
        return present(keys, ("label", *worked))[:1]
    if name in TEXT_COLUMNS:
        return present(keys, (*CLASS_COLUMNS, *worked, *CLASS_LIST_COLUMNS))[:1]
    return present(keys, ("label", *worked, *CLASS_COLUMNS))[:1]
