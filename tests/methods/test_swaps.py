import json
import random

import pytest

from stepwell import Task
from stepwell.data.swaps import Swaps

CITIES, DAYS = ("Cork", "Oslo", "New York", "Lima"), ("Monday", "Friday", "Sunday")
PAIRS = [(CITIES[n % 4], DAYS[n % 3]) for n in range(6)]
FORMS = {
    "json": lambda city, day: json.dumps({"city": city, "day": day, "intent": "weather"}),
    "call": lambda city, day: json.dumps([{"name": "forecast", "arguments": {"city": city, "day": day}}]),
    "sql": lambda city, day: f"SELECT rain FROM w WHERE city = '{city}' AND day = \"{day}\"",
}


def tasks_of(answer, pairs=PAIRS):
    return [Task(id=city, question=f"Rain in {city} on {day}?", answer=answer(city, day)) for city, day in pairs]


@pytest.mark.parametrize("kind", FORMS)
def test_every_variant_is_a_valid_pair_and_new_ones_appear(kind):
    tasks, rng = tasks_of(FORMS[kind]), random.Random(0)
    variants = {(v.question, v.answer) for _ in range(30) for task in tasks for v in [Swaps(tasks).variant(task, rng)]}
    every = tasks_of(FORMS[kind], [(city, day) for city in CITIES for day in DAYS])
    assert variants == {(task.question, task.answer) for task in every}


def test_nothing_is_swapped_where_another_value_may_follow_from_it():
    tasks = tasks_of(lambda city, day: json.dumps({"city": city, "code": city[:3].upper()}))
    assert [Swaps(tasks).variant(task, random.Random(0)) for task in tasks] == tasks


def test_a_value_stays_with_its_own_function():
    things = {"rate": ("novel", "essay", "poem"), "screen": ("film", "cartoon", "trailer")}
    tasks = [
        Task(id=thing, question=f"That {thing}", answer=json.dumps([{"name": name, "arguments": {"thing": thing}}]))
        for name, own in things.items()
        for thing in own
    ]
    swaps, rng = Swaps(tasks), random.Random(0)
    for place, task in enumerate(tasks):
        same = tasks[:3] if place < 3 else tasks[3:]
        assert {swaps.variant(task, rng).answer for _ in range(30)} == {other.answer for other in same}


def test_auto_imitates_variants_of_a_small_file(scripted_run):
    rows = [{"question": task.question, "answer": json.loads(task.answer)} for task in tasks_of(FORMS["json"])]
    run = scripted_run(rows, lambda _: "no", steps=3, max_new_tokens=99)
    assert run.config["swap_values"] and len(set(run.imitated)) > len(rows)
