"""--overlap, against a stand-in for vLLM's server."""

import signal
import threading

import chat_server
import pytest
import tiny
from vllm_stand_in import Engine, Server

import stepwell
from stepwell.engine.learner import Learner
from stepwell.engine.passes import PlainPass, token_logprobs
from stepwell.engine.vllm.server import ServerClient
from stepwell.rewards.reference import ReferenceReward

SUMS = [{"question": f"{n + 10}+20?", "answer": n % 4 + 1, "solution": f"So {n % 4 + 1}"} for n in range(12)]
PATIENCE = 60


@pytest.fixture
def server(tutored_model):
    with chat_server.serving(Server) as server:
        server.engine, server.takes_adapters = Engine(tutored_model), True
        yield server


@pytest.fixture
def ahead(quick, tutored_model, server):
    small = {"model": tutored_model, "reward": None, "data": SUMS, "max_new_tokens": 2, "prompts_per_step": 2}
    return quick | small | {"method": "uniform", "lora_rank": 0, "lr": 1e-3, "vllm_url": server.url, "overlap": True}


def column(run, name):
    return [line.get(name) for line in tiny.lines(run / "metrics.jsonl")]


def around_updates(monkeypatch, before=lambda *_: None, after=lambda *_: None):
    update, numbers = Learner.update, iter(range(1, 100))

    def watched(learner, samples, *rest):
        before(number := next(numbers), learner, samples)
        figures = update(learner, samples, *rest)
        after(number)
        return figures

    monkeypatch.setattr(Learner, "update", watched)


@pytest.mark.parametrize("lora_rank", [4, 0])
def test_a_step_learns_from_the_weights_before_the_last_update_and_knows_it(ahead, lora_rank, monkeypatch):
    history, gaps = [], []

    def before(number, learner, samples):
        history.append({name: weight.clone() for name, weight in learner.weights().items()})
        with learner.policy.using(history[max(0, number - 2)]):
            stale = token_logprobs(PlainPass(), learner.policy, samples, 1.0)
        carried = [logprob for sample in samples for logprob in sample.old_logprobs]
        gaps.append((stale - stale.new_tensor(carried)).abs().max())

    around_updates(monkeypatch, before)
    stepwell.train(**ahead | {"lora_rank": lora_rank, "lr": 0.005, "group_size": 6})
    assert len(gaps) == 3
    assert max(gaps) < 1e-3
    assert column(ahead["out"], "stale_groups") == [0, 2, 2]
    assert [gap > 1e-2 for gap in column(ahead["out"], "logprob_gap")] == [False, True, True]


def test_the_server_samples_during_the_update_and_the_grading(ahead, monkeypatch):
    asked, updated, graded, waits, sizes = *(threading.Event() for _ in range(3)), [], []
    complete, verdicts = ServerClient._complete, ReferenceReward.verdicts
    # The server's trial and the first step's two groups pass. One of the next waits for the other to be graded.
    gates = iter([None] * 3 + [updated, graded])

    def held(*arguments):
        if gate := next(gates):
            asked.set()
            waits.append(gate.wait(PATIENCE))
        return complete(*arguments)

    def grade(reward, groups):
        sizes.append(len(groups))
        if updated.is_set():
            graded.set()
        return verdicts(reward, groups)

    monkeypatch.setattr(ServerClient, "_complete", held)
    monkeypatch.setattr(ReferenceReward, "verdicts", grade)
    around_updates(monkeypatch, lambda *_: waits.append(asked.wait(PATIENCE)), lambda _: updated.set())
    stepwell.train(**ahead | {"steps": 2, "validation": 0})
    assert waits == [True] * 4
    assert list(filter(None, sizes)) == [2, 1, 1]


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "auto+hints", "validation": 2, "lora_rank": 4, "max_new_tokens": 24, "group_size": 2},
        {"method": "dapo"},
        {"method": "ttrl", "data": None, "targets": SUMS, "guard_questions": 2, "guard_every": 1, "final_votes": 0},
    ],
    ids=["auto+hints", "dapo", "ttrl"],
)
def test_a_stopped_run_keeps_what_was_sampled_ahead(ahead, settings, tmp_path, monkeypatch):
    ahead |= settings
    stepwell.train(**ahead | {"out": tmp_path / "whole"})
    around_updates(monkeypatch, after=lambda number: number == 1 and signal.raise_signal(signal.SIGTERM))
    with pytest.raises(KeyboardInterrupt, match="after step 1"):
        stepwell.train(**ahead)
    stepwell.train(**ahead, resume=True)
    assert tiny.outcome(ahead["out"]) == tiny.outcome(tmp_path / "whole")
    assert column(ahead["out"], "stale_groups") == [0, 2, 2]


def test_without_learning_it_changes_neither_tasks_nor_marks_even_if_it_is_given_up(ahead, tmp_path, monkeypatch):
    ahead |= {"method": "goldilocks", "teacher_model": ahead["model"], "lr": 0, "steps": 4}
    stepwell.train(**ahead | {"out": tmp_path / "plain", "overlap": False})
    around_updates(monkeypatch, after=lambda number: number == 3 and signal.raise_signal(signal.SIGTERM))
    with pytest.raises(KeyboardInterrupt):
        stepwell.train(**ahead)
    stepwell.train(**ahead | {"overlap": False}, resume=True)
    assert column(ahead["out"], "stale_groups") == [0, 2, 2, None]
    assert tiny.outcome(ahead["out"])["rollouts"] == tiny.outcome(tmp_path / "plain")["rollouts"]
    assert column(ahead["out"], "teacher_mae") == column(tmp_path / "plain", "teacher_mae")


@pytest.mark.parametrize("fault", [stepwell.StepwellError("The server is gone."), KeyboardInterrupt()])
def test_the_update_is_kept_when_sampling_fails_beside_it(ahead, fault, tmp_path, monkeypatch):
    stepwell.train(**ahead | {"out": tmp_path / "whole"})
    complete, faults = ServerClient._complete, iter([None] * 3)

    def failing(*arguments):
        if next(faults, fault):
            raise fault
        return complete(*arguments)

    with monkeypatch.context() as patched, pytest.raises(type(fault)):
        patched.setattr(ServerClient, "_complete", failing)
        stepwell.train(**ahead)
    assert [path.name for path in ahead["out"].glob("checkpoints/*")] == ["step-00000001"]
    stepwell.train(**ahead, resume=True)
    assert column(ahead["out"], "stale_groups") == [0, 0, 2]
    own, whole = ([line["id"] for line in tiny.outcome(run)["rollouts"]] for run in (ahead["out"], tmp_path / "whole"))
    assert own == whole


def test_the_users_reward_gets_each_step_whole_and_in_its_turn(ahead):
    calls = []

    def reward(completions, trainer_state):
        calls.append((trainer_state.global_step, len(completions), threading.current_thread()))
        return tiny.lowercase_share(completions)

    stepwell.train(**ahead | {"reward": reward})
    steps, checks = [(step, 8) for step in range(3)], [(2, 6)] * 2
    assert calls == [(*call, threading.main_thread()) for call in steps + checks]


TTCS = {"method": "ttcs", "data": None, "targets": SUMS, "synthesizer_steps": 0, "guard": "off", "final_votes": 0}
TTCS |= {"pool_size": 2, "synthesizer_prompt": "{question}~", "synthesizer_max_new_tokens": 4}


@pytest.mark.parametrize("settings", [TTCS, {"method": "sft", "max_new_tokens": 24}], ids=["ttcs", "sft"])
def test_a_method_that_cannot_overlap_says_so_once(ahead, settings, caplog):
    stepwell.train(**ahead | settings)
    assert caplog.text.count("Going on without --overlap") == 1
    assert column(ahead["out"], "stale_groups") == [0, 0, 0]


def test_it_needs_a_server(quick):
    with pytest.raises(stepwell.InputError, match="--overlap needs --vllm-url"):
        stepwell.train(**quick, overlap=True)


def test_nothing_is_sampled_ahead_for_a_step_that_only_imitates(ahead):
    data = [row | {"question": f"{n + 10}+21?"} for n, row in enumerate(SUMS * 3)]
    stepwell.train(
        **ahead | {"method": "imitate", "data": data, "max_new_tokens": 24, "steps": 4}, imitation_epochs=0.6
    )
    assert column(ahead["out"], "stale_groups") == [0, 0, 0, 2]
    assert [bool(count) for count in column(ahead["out"], "rollouts")] == [False, False, False, True]
