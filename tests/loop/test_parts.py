"""Methods made of parts: ours combined, the user's own, and new ones."""

import pytest
import tiny

import stepwell
from stepwell.core import Guidance, Hook
from stepwell.loop import Algorithm, Method
from stepwell.methods.registry import METHODS, part_names

ROWS = [{"question": f"{n}?", "n": n} for n in range(40)]
MINE = """
import stepwell

class First(stepwell.Curriculum):
    def __init__(self, tasks):
        self.first, self.asked = tasks[0], 0

    def propose(self, count):
        self.asked += 1
        return [self.first] * count

    def metrics(self):
        return {"asked": self.asked}

    def state_dict(self):
        return {"asked": self.asked}

    def load_state_dict(self, state):
        self.asked = state["asked"]

class Counting:
    calls = 0

    def __call__(self, completions):
        self.calls += 1
        return [self.calls + place % 2 for place in range(len(completions))]

    def state_dict(self):
        return {"calls": self.calls}

    def load_state_dict(self, state):
        self.calls = state["calls"]

counting = Counting()

class Whole(Counting, stepwell.Reward):
    def verdicts(self, groups):
        return [[stepwell.Verdict(score=score) for score in self(group.rollouts)] for group in groups]

not_a_picker = 3
"""


@pytest.fixture
def mine(tmp_path):
    (tmp_path / "c++").mkdir()
    (tmp_path / "c++/mine.py").write_text(MINE)
    return tmp_path / "c++/mine.py"


def lines(run, name):
    return tiny.lines(run / f"{name}.jsonl")


def test_a_picker_and_a_gate_combine(quick, tmp_path):
    def odd_rows_vary(n, **_):
        return [index % 2 * (row % 2) for index, row in enumerate(n)]

    quick |= {"method": "goldilocks+dapo", "data": ROWS, "reward": odd_rows_vary, "refill_budget": 10}
    quick |= {"teacher_model": quick["model"]}
    stepwell.train(**quick | {"out": tmp_path / "whole"})
    metrics = lines(tmp_path / "whole", "metrics")
    assert all(line["rollouts"] == 4 * (4 + line["discarded_groups"]) for line in metrics)
    assert metrics[0]["teacher_unseen"] == 4 + metrics[0]["discarded_groups"] > 4
    for steps in (1, 3):
        stepwell.train(**quick | {"steps": steps}, resume=True)
    assert tiny.outcome(quick["out"]) == tiny.outcome(tmp_path / "whole")


def test_a_picker_from_a_file_combines_and_resumes_from_anywhere(quick, mine, tmp_path, monkeypatch):
    monkeypatch.chdir(mine.parent)
    retrieval = {"targets": [{"question": "5+5?"}], "embedder": "policy", "curriculum_size": 4, "reselect_every": 2}
    stepwell.train(**quick | retrieval | {"method": "mine.py:First+ttc", "steps": 1})
    monkeypatch.chdir(tmp_path)
    stepwell.train(out=quick["out"], targets=retrieval["targets"], steps=4, resume=True)
    firsts = [row["id"] for row in lines(quick["out"], "curriculum")[::4]]
    assert [group["id"] for group in lines(quick["out"], "rollouts")] == [firsts[0]] * 8 + [firsts[1]] * 8
    assert [line["asked"] for line in lines(quick["out"], "metrics")] == [1, 2, 1, 2]
    mine.write_text("raise SystemExit")
    assert "First+ttc" in stepwell.report(quick["out"]).read_text(encoding="utf-8")


def test_a_picker_from_a_file_takes_a_synthesizers_pools(quick, mine, tutored_model):
    quick |= {"model": tutored_model, "data": None, "reward": None, "method": f"ttcs+{mine}:First", "guard": "off"}
    writing = {"synthesizer_steps": 0, "synthesizer_prompt": "{question}~", "synthesizer_max_new_tokens": 28}
    stepwell.train(**quick | {"steps": 1}, targets=ROWS[:4], **writing)
    assert len({group["id"] for group in lines(quick["out"], "rollouts")}) == 1


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (":Firts", "Did you mean 'First'"),
        (":not_a_picker", "Curriculum"),
        ("", "FILE.py:CLASS"),
        (":First+uniform", "twice"),
    ],
)
def test_a_wrong_picker_is_named(quick, mine, monkeypatch, name, message):
    monkeypatch.chdir(mine.parent)
    with pytest.raises(stepwell.InputError, match=message):
        stepwell.train(**quick | {"method": f"mine.py{name}"})


def test_names_are_split_around_paths():
    assert part_names("ttc+/a/c++/ttc.py:A+dapo") == ["ttc", "/a/c++/ttc.py:A", "dapo"]
    assert part_names("ttcs+oops+") == ["ttcs", "oops", ""]


@pytest.mark.parametrize("name", ["counting", "Whole"])
def test_a_reward_keeps_its_state_across_a_resume(quick, mine, tmp_path, name):
    quick |= {"reward": f"{mine}:{name}", "steps": 4, "holdout": 3, "eval_every": 1}
    stepwell.train(**quick | {"out": tmp_path / "whole"})
    for steps in (2, 4):
        stepwell.train(**quick | {"steps": steps}, resume=True)
    assert tiny.outcome(quick["out"]) == tiny.outcome(tmp_path / "whole")
    rewards = [line["reward"] for line in lines(quick["out"], "metrics")]
    assert rewards == sorted(set(rewards))


def test_a_new_method_needs_no_change_to_the_loop(quick, monkeypatch):
    class Prefills(Algorithm):
        name = "prefills"

        def __init__(self, context):
            self.prefill = context.model.renderer.completion_tokens("So")

        def guidance(self, tasks, seed):
            return [Guidance(self.prefill)] * len(tasks)

        def samples(self, step, model):
            return [model.demonstration(step.sampled[0].task, "1")]

    class StopsEarly(Hook):
        name, stops = "early", False

        def after_step(self, step):
            self.stops = step.number == 2
            return {"admitted": len(step.admitted)}

        def conclude(self):
            return {"early": self.stops}

    method = Method(
        source=lambda context, picker: picker(context.data[:1]),
        algorithms=(Prefills,),
        gates=(lambda group: False,),
        hooks=(lambda *_: StopsEarly(),),
    )
    monkeypatch.setitem(METHODS, "new", method)
    summary = stepwell.train(**quick | {"method": "new+goldilocks", "teacher_model": quick["model"]})
    assert (summary["early"], summary["cost"]["steps"]) == (True, 2)
    figures = [(line["admitted"], line["rollouts"], line["updates"]) for line in lines(quick["out"], "metrics")]
    assert figures == [(0, 3 * 4 * 4, 1)] * 2
    assert {text[:2] for group in lines(quick["out"], "rollouts") for text in group["responses"]} == {"So"}
    assert len({group["question"] for group in lines(quick["out"], "rollouts")}) == 1
    assert "teacher_mae" in lines(quick["out"], "metrics")[0]
