import socket
import threading
import time

import agents
import chat_server
import pytest
import tiny
from agents import Digits, Safe, call, results
from vllm_stand_in import Engine, Server

import stepwell
from stepwell.data.reading import read_sources
from stepwell.data.settings import DataSettings
from stepwell.engine import shared_sampler
from stepwell.engine.learner import Learner
from stepwell.engine.passes import PlainPass, token_logprobs

SAFES = [{"prompt": "Open the safe.", "code": code, "word": f"hidden{code}"} for code in range(100)]


@pytest.fixture
def game(quick, tutored_model):
    return quick | {"model": tutored_model, "data": None, "reward": None, "environment": f"{agents.__file__}:Digits"}


def test_a_class_in_trls_shape_has_tools_a_state_and_a_reward(scripted_run):
    def reward(environments):
        return [environment.code / 1000 for environment in environments]

    def player(prompt):
        return "Done" if results(prompt) else call("dial", number=2)

    settings = {"environment": Safe, "method": "uniform", "max_new_tokens": 99, "prompts_per_step": 4}
    run = scripted_run(SAFES[:4], player, reward=reward, **settings)
    assert sorted(line["rewards"][0] for line in run.lines("rollouts")) == [0, 0.001, 0.003, 1.002]
    assert "Open the safe. It has a dial.<end>" in run.prompts[0]
    assert not any("hidden" in prompt for prompt in run.prompts)


def test_games_with_one_prompt_are_as_many_tasks(scripted_run):
    run = scripted_run(SAFES, lambda _: "No", environment=Safe, holdout=30, method="uniform")
    assert (run.summary["data"]["train"], run.summary["data"]["eval"]) == (70, 30)
    again = stepwell.evaluate(run.folder, SAFES, environment=Safe, max_new_tokens=1)
    assert (again["trained_on"], again["questions"]) == (4, 96)


def test_rows_that_repeat_are_different_games_and_need_no_question():
    def states(rows, split):
        [reading] = read_sources(rows, DataSettings(), split=split, episodes="environment")
        return {task.state for task in reading.tasks}

    assert len(states([{"prompt": "Play."}] * 20, "train") | states([{"prompt": "Play."}] * 20, "test")) == 39
    assert states([{"code": 1}, {"code": 2}], "train") == states([{"id": 9, "code": 2}, {"id": 8, "code": 1}], "test")


@pytest.mark.parametrize("settings", [{}, {"decode_burst": 4}, {"fast_paths": False}, {"episodes_at_once": 3}])
def test_the_learner_agrees_with_the_sampler_on_every_trained_token(game, monkeypatch, settings):
    gaps, turns, update = [], set(), Learner.update

    def checked(learner, samples, *rest):
        for path in (learner.update_pass, PlainPass()):
            logprobs = token_logprobs(path, learner.policy, samples, learner.objective.temperature)
            gaps.append(
                float((logprobs - logprobs.new_tensor([p for s in samples for p in s.old_logprobs])).abs().max())
            )
        turns.update(sum(b and not a for a, b in zip(s.mask, s.mask[1:], strict=False)) for s in samples)
        return update(learner, samples, *rest)

    monkeypatch.setattr(Learner, "update", checked)
    stepwell.train(**game | {"method": "uniform", "system_prompt": "x" * 60, "steps": 2} | settings)
    assert max(gaps) < 1e-4 and max(turns) == 3


def test_keeping_the_cache_saves_work_and_changes_no_episode(game, monkeypatch, tmp_path):
    from stepwell.engine.policy import Policy

    hidden_states, run_tokens = Policy.hidden_states, []
    monkeypatch.setattr(
        Policy, "hidden_states", lambda p, ids, *r: run_tokens.append(ids.numel()) or hidden_states(p, ids, *r)
    )
    monkeypatch.setattr(Learner, "backward", lambda *_, **__: {"run_tokens": 0})
    found = []
    for share in (shared_sampler.KEPT_SHARE, 0):
        monkeypatch.setattr(shared_sampler, "KEPT_SHARE", share)
        run_tokens.clear()
        stepwell.train(**game | {"method": "uniform", "system_prompt": "x" * 60, "out": tmp_path / str(share)})
        found.append((sum(run_tokens), tiny.lines(tmp_path / str(share) / "rollouts.jsonl")))
    assert found[0][1] == found[1][1] and found[0][0] < 0.8 * found[1][0]


@pytest.mark.parametrize("method", ["auto", "goldilocks", "dapo"])
def test_a_resumed_game_ends_as_an_unbroken_one(game, tmp_path, method):
    game |= {"method": method, "data": "builtin:seeds?size=100", "holdout": 4, "steps": 2}
    stepwell.train(**game | {"out": tmp_path / "whole"})
    stepwell.train(**game | {"steps": 1, "out": tmp_path / "parts"})
    stepwell.train(out=tmp_path / "parts", resume=True, steps=2)
    whole, parts = (tiny.lines(tmp_path / name / "rollouts.jsonl") for name in ("whole", "parts"))
    assert whole == parts and len({reward for line in whole for reward in line["rewards"]}) == 2


def test_the_episodes_of_a_group_start_from_one_state(scripted_run):
    run = scripted_run(None, lambda _: "1", environment=Digits, method="uniform", prompts_per_step=12)
    assert {tuple(line["rewards"]) for line in run.lines("rollouts")} == {(0,) * 4, (1,) * 4}


@pytest.mark.parametrize("text", ["seed\n7\n8\n", "\ufeffseed;code\r\n7;a\r\n8;b\r\n"])
def test_a_table_needs_no_question_and_its_seeds_are_numbers(scripted_run, tmp_path, text):
    (file := tmp_path / "games.csv").write_bytes(text.encode())
    run = scripted_run(file, lambda _: "1", environment=Digits, method="uniform")
    assert {line["transcripts"][0]["opening"] for line in run.lines("rollouts")} == {"7+1?", "8+1?"}


def test_a_reset_that_fails_names_the_cause(scripted_run):
    with pytest.raises(stepwell.InputError, match=r"reset failed for task .*'code'"):
        scripted_run([{"prompt": "Open it."}], environment=Safe)


def test_a_textarena_game(scripted_run):
    def bisecting(prompt):
        low, high, guess = 1, 20, 10
        for hint in prompt.split("target number is ")[1:]:
            low, high = (guess + 1, high) if hint.startswith("higher") else (low, guess - 1)
            guess = (low + high) // 2
        return f"[{guess}]"

    run = scripted_run(None, bisecting, environment="textarena:GuessTheNumber-v0", method="uniform")
    [metrics] = run.lines("metrics")
    assert metrics["reward"] == 1 and 1 < metrics["turns"] <= 5


@pytest.fixture
def openenv_server(monkeypatch):
    monkeypatch.setenv("GRADIO_ANALYTICS_ENABLED", "False")
    import uvicorn
    from openenv.core import env_server

    class Move(env_server.Action):
        text: str

    class Seen(env_server.Observation):
        text: str

    class Served(env_server.Environment):
        SUPPORTS_CONCURRENT_SESSIONS = True
        state = env_server.State()

        def reset(self, seed=None, **_):
            self.left = 2 + seed % 2
            return Seen(text="Say go.")

        def step(self, action, **_):
            self.left -= action.text == "go"
            return Seen(text="Again.", reward=float(not self.left), done=not self.left)

    app = env_server.create_app(Served, Move, Seen, max_concurrent_envs=16)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_level="error"))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        while not server.started and thread.is_alive():
            time.sleep(0.05)
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = True
        thread.join(10)


def test_an_openenv_server(scripted_run, openenv_server):
    settings = {"method": "uniform", "episodes_at_once": 8}
    [metrics] = scripted_run(None, lambda _: "go", environment=f"openenv:{openenv_server}", **settings).lines("metrics")
    assert (metrics["reward"], metrics["turns"]) == (1, 2)


def test_the_exports_card_plays_a_game(game, tmp_path, monkeypatch, capsys):
    stepwell.train(**game | {"steps": 1, "method": "uniform"})
    card = (stepwell.export(game["out"], tmp_path / "player") / "README.md").read_text()
    monkeypatch.chdir(tmp_path)
    exec(card.split("```python")[1].split("```")[0], {})
    assert "1+2?" in capsys.readouterr().out


def test_a_vllm_server_samples_episodes(game):
    with chat_server.serving(Server) as server:
        server.engine, server.takes_adapters = Engine(game["model"]), True
        stepwell.train(**game | {"method": "uniform", "vllm_url": server.url})
    lines = tiny.lines(game["out"] / "metrics.jsonl")
    gaps = [line["logprob_gap"] for line in lines if line["updates"]]
    assert gaps and max(gaps) < 1e-4 and lines[0]["turns"] > 1
