"""Real processes over gloo."""

import json
import os
import signal
import socket
import subprocess
import sys
from datetime import timedelta

import agents
import chat_server
import pytest
import tiny
import tomli_w
import torch
import transformers
from vllm_stand_in import Engine, Server

import stepwell
from stepwell.core import Sample
from stepwell.engine.hardware import choose_hardware
from stepwell.engine.loading import load_policy
from stepwell.engine.objective import Objective
from stepwell.engine.passes import PlainPass
from stepwell.engine.ranks.sharded import ShardedLearner
from stepwell.engine.ranks.world import World

# One launch serves many runs, since starting the processes takes longer than the runs do.
SCRIPT = """
import json, os, sys
import stepwell, torch
from stepwell.rewards.reference import ReferenceReward

def noted(reward, groups, verdicts=ReferenceReward.verdicts):
    with open(sys.argv[1] + "-graded", "a") as file:
        file.write("r" * len(groups))
    if os.path.getsize(file.name) > 1:
        raise OSError("The first rank has to take this share over.")
    return verdicts(reward, groups)

if os.environ["RANK"] == "1":
    ReferenceReward.verdicts = noted
torch.distributed.init_process_group("gloo")
results = []
for settings in json.loads(open(sys.argv[1]).read()):
    try:
        results.append(stepwell.train(**settings)["cost"]["steps"])
    except stepwell.InputError as error:
        results.append(str(error))
open(sys.argv[1] + os.environ["RANK"], "w").write(json.dumps(results))
torch.distributed.destroy_process_group()
"""
SUMS = [{"question": f"{n + 10}+20?", "answer": n % 4 + 1} for n in range(12)]
CODE = [
    {
        "prompt": [{"role": "user", "content": f"{n}+1?"}],
        "tests": [{"type": "assert", "input": "assert f() > 2", "label": "basic"}],
    }
    for n in range(4)
]
TTCS = {"method": "ttcs", "data": None, "targets": SUMS, "solver_steps": 1, "synthesizer_steps": 1, "guard": "warn"}
TTCS |= {"guard_every": 1, "frontier": 0.25, "real_share": 0.5}
TTCS |= {"synthesizer_questions": 2, "synthesizer_prompt": "{question}~", "synthesizer_max_new_tokens": 28}
FULL = {"lora_rank": 0, "lr": 1e-4, "synthesizer_lr": 1e-4}
CHECKED = {"holdout": 3, "validation": None}
"""The others check nothing, so that their result is surely the weights that they trained."""
RUNS = {
    "goldilocks": {"kl": 0.1, "mini_batches": 2, "imitation_epochs": 0} | CHECKED,
    "one group": {"method": "dapo", "prompts_per_step": 1},
    "tarot": {"method": "tarot", "data": CODE, "reply_start": tiny.CODE_START, "max_new_tokens": 1},
    "ttcs": TTCS,
    "episodes": {"method": "uniform", "data": "builtin:seeds?size=9", "environment": f"{agents.__file__}:Digits"},
    "full": FULL,
    "sharded overlap": FULL | {"shard": True, "overlap": True, "method": "uniform", "prompts_per_step": 3, "top_k": 3},
    "sharded": FULL | {"shard": True, "kl": 0.1, "micro_batch_tokens": 20, "prompts_per_step": 3} | CHECKED,
    "sharded ttc": FULL | {"shard": True, "method": "ttc", "embedder": "policy", "targets": [{"question": "5+5?"}]},
    "sharded ttcs": TTCS | FULL | {"shard": True, "kl": 0.1, "phase_reset": True, "gradient_checkpointing": True},
}
RESUMED = ["goldilocks", "sharded ttcs"]


@pytest.fixture(scope="module")
def server(tutored_model):
    with chat_server.serving(Server) as server:
        server.engine = Engine(tutored_model)
        yield server


@pytest.fixture(scope="module")
def runs(tutored_model, tmp_path_factory, server):
    """Each run alone, on two ranks, and for some, with its steps taken on one, two and one rank in turn."""
    folder = tmp_path_factory.mktemp("ranks")
    shared = {"model": tutored_model, "teacher_model": tutored_model, "data": SUMS, "steps": 3, "prompts_per_step": 4}
    shared |= {"group_size": 4, "max_new_tokens": 3, "lr": 0.002, "device": "cpu", "resume": True, "validation": 0}

    def settings(name, way, **changes):
        served = {"vllm_url": server.url} if "overlap" in name else {}
        return shared | RUNS[name] | served | {"out": str(folder / way / name)} | changes

    for name in RUNS:
        stepwell.train(**settings(name, "alone"))
    for name in RESUMED:
        stepwell.train(**settings(name, "mixed", steps=1))
    jobs = [settings(name, "two") for name in RUNS] + [settings(name, "mixed", steps=2) for name in RESUMED]
    (folder / "jobs").write_text(json.dumps([settings("full", "bad", method="nothing"), *jobs]))
    (folder / "script.py").write_text(SCRIPT)
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *address()]
    subprocess.run([*launcher, folder / "script.py", folder / "jobs"], check=True, timeout=600)
    for name in RESUMED:
        stepwell.train(**settings(name, "mixed"))
    return folder


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def address():
    return ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]


@pytest.mark.parametrize(("way", "name"), [*(("two", name) for name in RUNS), *(("mixed", name) for name in RESUMED)])
def test_the_number_of_ranks_changes_nothing(runs, way, name):
    alone, other = (tiny.outcome(runs / each / name) for each in ("alone", way))
    assert (other["rollouts"], other["rewards"]) == (alone["rollouts"], alone["rewards"])
    assert any(line["grad_norm"] for line in alone["metrics"])
    for ours, theirs in zip(alone["metrics"], other["metrics"], strict=True):
        assert theirs["rollouts"] == ours["rollouts"]
        assert theirs["grad_norm"] == pytest.approx(ours["grad_norm"], rel=1e-3, abs=1e-6)
    assert other["weights"].keys() == alone["weights"].keys()
    ours, theirs = (torch.cat([torch.tensor(w).flatten() for w in run["weights"].values()]) for run in (alone, other))
    assert (ours - theirs).abs().mean() < 1e-7


def test_only_an_overlapped_run_has_another_rank_grade(runs):
    assert 1 <= len((runs / "jobs-graded").read_text()) <= 3  # A group a step, unless they arrive one by one.


def test_every_rank_gets_the_result_or_the_error(runs):
    first, second = (json.loads((runs / f"jobs{rank}").read_text()) for rank in range(2))
    assert first == second
    assert first[0].startswith("Unknown method")
    assert first[1:] == [3] * len(RUNS) + [2] * len(RESUMED)


@pytest.mark.parametrize("victim", ["first", "second", "signal to both"])
def test_losing_a_rank_ends_the_job_and_it_resumes_on_fewer(quick, tmp_path, victim):
    config = tmp_path / "settings.toml"
    quick |= {"out": str(quick["out"]), "method": "uniform", "steps": 10_000, "save_every": 1}
    config.write_text(tomli_w.dumps(quick))
    world = os.environ | {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    command = [sys.executable, "-m", "stepwell", "train", "--config", config]
    ranks = [
        subprocess.Popen(command, env=world | {"RANK": str(rank)}, stderr=subprocess.PIPE, text=True)
        for rank in range(2)
    ]
    try:
        next(line for line in ranks[0].stderr if line.startswith("step") and " 2/" in line)
        if victim == "signal to both":
            for rank in ranks:
                rank.terminate()
            assert [rank.wait(120) for rank in ranks] == [128 + signal.SIGTERM] * 2
        else:
            ranks[victim == "second"].kill()
            survivor = ranks[victim == "first"]
            assert "Lost touch with another process" in survivor.communicate(timeout=120)[1]
            assert survivor.returncode == 1
    finally:
        for rank in ranks:
            rank.kill()
    steps = len(tiny.lines(tmp_path / "run/metrics.jsonl")) + 1
    stepwell.train(out=quick["out"], resume=True, steps=steps)
    assert [line["step"] for line in tiny.lines(tmp_path / "run/metrics.jsonl")] == list(range(1, steps + 1))


@pytest.fixture
def lone_rank(monkeypatch):
    for name, value in {"WORLD_SIZE": 1, "RANK": 0, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}.items():
        monkeypatch.setenv(name, str(value))
    return World()


def test_a_rank_that_fails_amid_shared_work_does_not_wait_for_it(lone_rank, monkeypatch):
    """With NCCL, destroying a group waits for its open collectives."""
    monkeypatch.setattr(torch.distributed, "destroy_process_group", lambda _: pytest.fail("It would hang."))
    assert torch.distributed.group.WORLD._get_backend(torch.device("cpu")).options._timeout <= timedelta(hours=1)
    with pytest.raises(ZeroDivisionError):
        lone_rank.lead(lambda: lone_rank.together("learner", "update", (), lambda: 1 / 0))
    assert not torch.distributed.is_initialized()


def test_sharded_layers_free_each_whole_gradient_during_the_backward_pass(lone_rank):
    config = tiny.model().config
    config.num_hidden_layers = 6
    model = transformers.AutoModelForCausalLM.from_config(config)
    policy = load_policy(model, choose_hardware("cpu", "float32"), lora_rank=0)
    learner, held = ShardedLearner(policy, PlainPass(), Objective(temperature=1.0), micro_batch_tokens=64), []

    def note(_):
        contexts = {layer._get_fsdp_state()._comm_ctx for layer in model.model.layers}
        held.append(sum(len(context.reduce_scatter_states) for context in contexts))

    def program():
        learner.join(lone_rank, "learner")
        learner.begin_training()
        model.model.embed_tokens.weight.register_hook(note)  # The last gradient of the pass.
        learner._accumulate([Sample.of((5, 6), (7, 8), advantage=1.0)], 2, False)

    lone_rank.lead(program)
    assert held == [1]
