import random
from string import ascii_lowercase

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepwell import InputError, Task
from stepwell.core import derive_seed
from stepwell.data import lookalikes
from stepwell.data.overlap import count_distinct, hold_out, question_key, shares_questions, without_questions
from stepwell.data.reading import read_tasks
from stepwell.data.settings import DataSettings

STORY = "Marta baked 48 rolls on Monday, and then she sold half of them. How many rolls does Marta have left?"
PASSAGE = "The farm has 5 goats and 5 hens. Tom feeds the goats, and Ann feeds the hens. It lies north of the river."
INSTRUCTION = "You sort the messages of a shop's customers. Read each with care, and rate it from 1 to 5. " * 3


def task(question, answer=None, **fields):
    return Task(id=question, question=question, answer=answer, **fields)


def are_copies(a, b):
    assert shares_questions([a], [b]) == shares_questions([b], [a])
    return shares_questions([a], [b])


def words(count, length=8):
    rng = random.Random(0)
    return ["".join(rng.choices(ascii_lowercase, k=length)) for _ in range(count)]


PREFIXES = ["1. ", "12) ", "(b) ", "iv. ", "Q7: ", "#3 ", "Question: ", "Problem 4.2. ", "### Question\n", "- "]
PREFIXES += ["Solve the following problem.\n\n", "Hi! Can you help me? ", "From my uncle's old textbook: ", "[easy] "]
SUFFIXES = [" Let's think step by step.", "\nAnswer:", " Put your final answer within \\boxed{}.", " (5 points)"]
SUFFIXES += [" Good luck, everyone!", " Thanks in advance"]
EDITS = [
    *(prefix + STORY for prefix in PREFIXES),
    *(STORY + suffix for suffix in SUFFIXES),
    *(STORY.replace("48", marked) for marked in (r"\(48\)", "**48**", "<b>48</b>", r"$\mathbf{48}$", "4\u200b8")),
    *(STORY.replace("baked", typo) for typo in ("bakd", "bakde")),
    STORY.replace("sold", "sould"),
    STORY.replace("many rolls", "many rolks"),
    f"<p>{STORY.replace(' ', '&nbsp;')}</p>",
    f"**Question:** *{STORY}*",
    STORY.replace("Marta", "Priya"),
    STORY.replace("Marta", "Omar").replace("she", "he"),
    f"3. Question: {STORY.replace('Marta', 'Priya').replace('baked', 'bakde')} Show your work.",
]


@pytest.mark.parametrize("answers", [("24", "24.0"), ("24", None), (None, None)])
def test_edits_make_near_copies(answers):
    assert [edit for edit in EDITS if not are_copies(task(STORY, answers[0]), task(edit, answers[1]))] == []


def test_edits_are_near_copies_of_each_other():
    tasks = [task(edit, "24") for edit in EDITS]
    assert [(a.id, b.id) for a in tasks for b in without_questions(tasks, [a])] == []
    assert count_distinct(tasks, 10) == 1
    assert count_distinct(tasks, 10, exact=True) == 10


@pytest.mark.parametrize("edit", [f"(State exam 2019) {STORY}", f"{STORY} Round to 2 places."])
def test_an_addition_with_numbers_makes_a_copy_only_if_the_answers_agree(edit):
    assert are_copies(task(STORY, "24"), task(edit, "24"))
    assert not are_copies(task(STORY), task(edit))


def test_a_long_task_with_a_preface_is_a_copy_without_answers_too():
    long = "Write a function that finds the longest run of equal items in a list."
    assert are_copies(task(long), task(f"My teacher set this yesterday. {long}"))
    assert not are_copies(task("good morning"), task("Translate into French: good morning"))


def test_another_answer_tells_near_copies_apart_but_not_exact_ones():
    assert not any(are_copies(task(STORY, "24"), task(edit, "25")) for edit in EDITS)
    assert are_copies(task(STORY, "24"), task(STORY.upper(), "25"))


DISTINCT = [
    ("12 + 7", "12 + 8"),
    ("12 + 7", "12 - 7"),
    ("12 + 7", "-12 + 7"),
    ("(1 + 2) * 3", "1 + 2 * 3"),
    ("(3) + 4", "(5) + 4"),
    ("2 ** 3 ** 2", "2 * 3 * 2"),
    ("2*3*4", "234"),
    ("1.5 + 2", "2.5 + 2"),
    ("Is 3 < 4?", "Is 3 > 4?"),
    ("question 1", "question 2"),
    ("What is 12 + 7?", "What is 12 + 7? Then double it."),
    ("What is 12 + 7? Answer in base 2.", "What is 12 + 7? Answer in base 8."),
    ("Let x + y = 4 and x = y. Solve for x.", "Let x + y = 4 and x = y. Solve for y."),
    ("Add the numbers 2 and 2 in your head.", "Multiply the numbers 2 and 2 in your head."),
    ("Which is the largest of 3, 5 and 9?", "Which is the smallest of 3, 5 and 9?"),
    ("Which of these is a mammal?", "Which of these is not a mammal?"),
    ("What is the capital of France?", "What is the capital of Spain?"),
    ("How many letters are in the word 'house'?", "How many letters are in the word 'horse'?"),
    ("What does the <b> tag do?", "What does the <i> tag do?"),
    ("turn the lights on", "turn the lights off"),
    ("the film was great", "the film was awful"),
    ("下列哪个数是最大的质数", "下列哪个数是最小的质数"),
    (STORY, STORY.replace("48", "46")),
    (STORY, STORY.replace("half", "most")),
    (f"{PASSAGE} How many goats are there?", f"{PASSAGE} How many hens are there?"),
    (f"{PASSAGE} How many does Tom feed?", f"{PASSAGE} How many does Ann feed?"),
    (f"{PASSAGE} Count the goats.", f"{PASSAGE} Count the hens."),
    (f"{INSTRUCTION}Text: lovely shoes", f"{INSTRUCTION}Text: quick delivery"),
    (f"{INSTRUCTION}Text: house", f"{INSTRUCTION}Text: horse"),
]


@pytest.mark.parametrize("answer", [None, "5", "yes"])
def test_what_decides_the_answer_keeps_problems_distinct_even_if_the_answers_agree(answer):
    assert [(a, b) for a, b in DISTINCT if are_copies(task(a, answer), task(b, answer))] == []


def test_conversations_are_compared_without_their_system_message():
    def chat(system, earlier, question):
        turns = zip(("system", "user", "assistant", "user"), (system, earlier, "OK", question), strict=True)
        return task(question, messages=tuple({"role": role, "content": content} for role, content in turns))

    assert are_copies(chat("Be brief.", "Take 3.", "Add 4."), chat(INSTRUCTION, "Take 3.", "Add **4**."))
    assert not are_copies(chat(INSTRUCTION, "Take 3.", "Add 4."), chat(INSTRUCTION, "Take 5.", "Add 4."))


def test_options_count_but_their_order_does_not():
    def choice(options, answer, question="Which is a city?"):
        return read_tasks([{"question": question, "choices": options, "answer": answer}], DataSettings())[0]

    first = choice(["Rome", "Nile", "Alps"], "A")
    for copy in (choice(["Alps", "Rome", "Nile"], "B"), task("2. Which is a city? (a) Nile (b) Alps (c) Rome", "c")):
        assert are_copies(first, copy)
        assert are_copies(first.without_labels(), copy)
    assert not are_copies(first, choice(["Alps", "Rome", "Nile"], "A"))
    assert not are_copies(first, choice(["Rome", "Ebro", "Urals"], "A"))


def test_no_copy_of_a_held_out_problem_is_left_to_train_on():
    tasks = [task(f"{mark}. {word}?", str(n % 4)) for n, word in enumerate(words(30)) for mark in "abcde"]
    rest, held = hold_out(tasks, 20)
    held_words, left = {t.question[3:] for t in held}, without_questions(rest, held)
    assert len(held) == len(held_words) == 20
    assert left == [t for t in tasks if t.question[3:] not in held_words]
    assert (count_distinct(tasks, 1000), count_distinct(tasks, 7)) == (30, 7)
    with pytest.raises(InputError, match="has 30 distinct questions"):
        hold_out(tasks, 30)


@pytest.mark.parametrize(("marks", "exact"), [("a", False), ("abc", True)])
def test_the_split_goes_by_hash_where_there_are_no_copies_or_they_are_ignored(marks, exact):
    tasks = [task(f"{mark}. What is {n} + 7?", str(n + 7)) for n in range(40) for mark in marks]
    first = sorted(tasks, key=lambda t: derive_seed("holdout", question_key(t)))[:10]
    rest, held = hold_out(tasks, 10, exact=exact)
    assert held == [t for t in tasks if t in first]
    assert without_questions(rest, held, exact=exact) == rest


def test_an_instruction_that_many_rows_share_joins_none_of_them():
    asked = f"{INSTRUCTION}How happy is this customer?"
    tasks = [task(f"{asked} {word}", "5") for word in words(60)] + [task(asked, "5")]
    assert count_distinct(tasks, 100) == 61
    assert without_questions(tasks[:-1], tasks[-1:]) == tasks[:-1]


def test_typos_do_not_chain():
    chain = [task(f"Who sells a {'b' * n}{'c' * (12 - n)} here?", "1") for n in range(13)]
    assert without_questions(chain, [chain[6]]) == chain[:5] + chain[8:]
    assert count_distinct(chain, 13) >= 5


def test_copies_are_found_among_many_rows_of_one_template_with_few_comparisons(monkeypatch):
    calls, compare = [], lookalikes.same_problem
    monkeypatch.setattr(lookalikes, "same_problem", lambda a, b: calls.append(1) or compare(a, b))
    tasks = [task(f"Where can I buy a {word} today?") for word in words(1000)]
    changed = [task(t.question[: 19 + n % 7] + "é" + t.question[20 + n % 7 :]) for n, t in enumerate(tasks[:500])]
    assert without_questions(tasks, changed) == tasks[500:]
    assert len(calls) <= 16 * len(tasks)


PIECES = st.sampled_from([*"*_`\\{}()<>.?:#-\n 1a", "A. ", "B. ", "<p>", "Question", "please", "&#", "1/0", "é", "。"])


@given(st.lists(PIECES | st.text(max_size=2), max_size=12).map("".join), st.none() | PIECES)
def test_any_text_is_a_copy_of_itself_and_of_nothing_else(text, answer):
    odd = task(text, answer)
    assert without_questions([odd, task(STORY)], [odd]) == [task(STORY)]
