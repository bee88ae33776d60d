"""Pickers against simulated students."""

import random
from collections import Counter
from collections.abc import Sequence
from statistics import fmean

import numpy as np
import pytest
import tiny

from stepwell import Group, Rollout, Task, Verdict
from stepwell.methods.curricula.goldilocks.encoder import Encoder
from stepwell.methods.curricula.goldilocks.gp_teacher import GaussianProcessTeacher, short_first
from stepwell.methods.curricula.goldilocks.lm_teacher import LanguageModelTeacher
from stepwell.methods.curricula.goldilocks.picker import Goldilocks
from stepwell.methods.curricula.goldilocks.settings import GoldilocksSettings
from stepwell.methods.curricula.goldilocks.teacher import Outcome
from stepwell.methods.curricula.uniform import Uniform


class Endless(Sequence):
    """A billion tasks, which can't be scanned. A task's level is its number modulo 20."""

    reads = 0

    def __len__(self):
        return 10**9

    def __getitem__(self, index):
        self.reads += 1
        return Task(id=str(index), question=f"{index:09d}")


def level(question):
    return int(question) % 20


def embed(questions):
    return np.array([[np.cos(level(q) / 8), np.sin(level(q) / 8)] for q in questions])


def group(task, scores):
    return Group(
        task=task, rollouts=(Rollout(text=""),) * len(scores), verdicts=tuple(Verdict(score=s) for s in scores)
    )


def simulate(picker, skills):
    rng, steps = random.Random(0), []
    for skill in skills:
        chances = [(task, 1 / (1 + np.exp(level(task.question) - skill))) for task in picker.propose(8)]
        steps.append([group(task, [float(rng.random() < p) for _ in range(8)]) for task, p in chances])
        picker.observe(steps[-1])
    return steps


def silent_share(steps):
    return fmean(not group.has_signal for groups in steps for group in groups)


def goldilocks(tasks=None, covers=False, prior=None, first=None, **options):
    settings = GoldilocksSettings(**{"teacher_model": None, "replay_size": 512} | options)
    return Goldilocks(tasks or Endless(), GaussianProcessTeacher(embed, prior), settings, covers=covers, first=first)


def test_uniform_visits_each_task_once_an_epoch():
    picker = Uniform([Task(id=str(n), question="") for n in range(10)])
    ids = [task.id for _ in range(5) for task in picker.propose(4)]
    assert sorted(ids[:10]) == sorted(ids[10:]) == list("0123456789")
    assert ids[:10] != ids[10:]


def test_goldilocks_follows_a_student_on_questions_never_seen():
    skills = np.linspace(4, 15, 30)
    picker = goldilocks()
    steps = simulate(picker, skills)
    assert silent_share(steps) < 0.5 * silent_share(simulate(goldilocks(epsilon=1), skills))
    early, late = (
        fmean(level(g.task.question) for groups in part for g in groups) for part in (steps[3:8], steps[-5:])
    )
    assert late > early + 5
    assert picker.metrics()["teacher_unseen"] == 8
    assert picker.metrics()["teacher_success_mae"] < 0.3


def test_a_steps_cost_does_not_grow_with_the_data_or_the_run():
    tasks = Endless()
    picker = goldilocks(tasks, candidates=4, replay_size=20)
    simulate(picker, [10] * 6)
    assert tasks.reads <= 6 * 8 * (4 + 2)
    assert len(picker.replay) == len(picker.teacher.state_dict()["vectors"]) == 20


def test_the_teacher_tells_too_hard_from_too_easy_and_finds_what_lies_between():
    teacher = GaussianProcessTeacher(embed)
    teacher.learn([Outcome(f"{20 * n + end:09d}", float(end == 2), 8, 1) for n in range(6) for end in (2, 16)], 12)
    forecast = teacher.forecast(["000000902", "000000909", "000000916"])
    assert forecast.success[0] > 0.85 > 0.15 > forecast.success[2]
    assert forecast.spread.argmax() == 1


def test_recent_results_outweigh_old_ones():
    teacher = GaussianProcessTeacher(embed)
    teacher.learn([Outcome("5", 0, 8, 1), Outcome("5", 0, 8, 2), Outcome("5", 1, 8, 90)], 3)
    assert teacher.forecast(["5"]).success[0] > 0.7


def test_unscorable_groups_teach_nothing_and_other_scales_are_understood():
    picker = goldilocks()
    scores = [[None] * 4, [1, None, 1, 0, 1], [0.3] * 4]
    picker.observe([group(task, row) for task, row in zip(picker.propose(3), scores, strict=True)])
    assert [outcome.success for outcome in picker.replay] == pytest.approx([0.75, 0])
    picker.observe([group(picker.propose(1)[0], [-5, 5])])
    assert picker.replay[-1].spread == 0.5


@pytest.mark.parametrize("rest", [0, 1, 3])
def test_a_picked_task_rests_for_just_as_long_as_asked(rest):
    tasks = [Task(id=str(n), question=str(n)) for n in range(120)]
    last, gaps = {}, []
    for step, groups in enumerate(simulate(goldilocks(tasks, epsilon=0, rest_steps=rest), [10] * 15)):
        gaps += [step - last[group.task.id] for group in groups if group.task.id in last]
        last |= {group.task.id: step for group in groups}
    assert min(gaps) == rest + 1


def test_a_teacher_that_tires_covers_a_small_set_and_still_searches_a_large_one():
    def most_picked(covers):
        tasks = [Task(id=str(n), question=str(n)) for n in range(120)]
        picks = Counter(g.task.id for groups in simulate(goldilocks(tasks, covers), [10] * 30) for g in groups)
        return sum(count for _, count in picks.most_common(20)) / picks.total()

    assert most_picked(True) < 0.5 < most_picked(False)
    assert simulate(goldilocks(covers=True), [-2] * 5) == simulate(goldilocks(), [-2] * 5)


def test_with_plenty_of_signal_it_also_visits_what_looks_too_hard():
    def too_hard(covers):
        steps = simulate(goldilocks(covers=covers), [10] * 20)[4:]
        return fmean(level(group.task.question) > 14 for groups in steps for group in groups)

    assert too_hard(False) < 0.07 < 0.12 < too_hard(True)


@pytest.mark.parametrize("short_is_easy", [True, False])
def test_a_teacher_tries_short_questions_first_and_recovers_if_they_are_the_hard_ones(short_is_easy):
    widths = [5 + 3 * (n % 20 if short_is_easy else 19 - n % 20) for n in range(2000)]
    tasks = [Task(id=str(n), question=str(n).zfill(width)) for n, width in enumerate(widths)]
    steps = simulate(goldilocks(tasks, prior=short_first([task.question for task in tasks])), [1] * 12)
    assert fmean(len(group.task.question) for group in steps[0]) < 20
    assert silent_share(steps[6:]) < 0.3


@pytest.mark.parametrize("rest", [0, 5])
def test_fewer_tasks_than_picks(rest):
    tasks = [Task(id=str(n), question=str(n)) for n in range(3)]
    assert {group.task.id for group in simulate(goldilocks(tasks, rest_steps=rest), [1, 1])[1]} == {"0", "1", "2"}


def test_the_papers_teacher_learns_the_spread_of_unseen_questions():
    teacher = LanguageModelTeacher(Encoder(tiny.model().model, tiny.tokenizer()), learning_rate=0.02, epochs=12)
    assert teacher.forecast(["anything"]).spread == pytest.approx([0.25])
    kinds = {"easy easy": 1.0, "mmmm mmmm": 0.5, "HARD HARD": 0.0}
    teacher.learn([Outcome(f"{kind} {n}", p, 8, 1) for kind, p in kinds.items() for n in range(8)], 24)
    assert teacher.forecast([f"{kind} 9" for kind in kinds]).spread == pytest.approx([0, 0.5, 0], abs=0.1)


def waiting(levels, **options):
    tasks = [Task(id=str(n), question=f"{n:09d}") for n in range(2000) if n % 20 in levels]
    return goldilocks(tasks, first=Uniform(tasks), **options), Uniform(tasks)


def test_a_teacher_that_waits_is_never_asked_while_signal_is_plentiful():
    picker, uniform = waiting(range(4))
    picker.teacher.embed = None
    assert simulate(picker, [2] * 20) == simulate(uniform, [2] * 20)


def test_a_teacher_that_waits_takes_over_once_signal_is_scarce():
    taught, plain = (simulate(picker, [-1] * 20) for picker in waiting(range(20)))
    assert taught[:5] == plain[:5]
    assert silent_share(taught[10:]) < 0.6 < 0.8 < silent_share(plain)


def test_a_teacher_that_waits_takes_over_with_a_short_memory_too():
    taught, plain = (simulate(picker, [-1] * 10) for picker in waiting(range(20), replay_size=24))
    assert taught != plain


@pytest.mark.parametrize("steps", [3, 9])
def test_a_teacher_that_waits_resumes_exactly(steps):
    picker, resumed = waiting(range(20))[0], waiting(range(20))[0]
    simulate(picker, [-1] * steps)
    resumed.load_state_dict(picker.state_dict())
    assert simulate(resumed, [-1] * 5) == simulate(picker, [-1] * 5)
