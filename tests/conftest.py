import os
import sys

# Tiny models gain nothing from threads, and child processes must compute exactly as this one does.
os.environ["OMP_NUM_THREADS"] = "1"
# This keeps float32 the default on every processor.
os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=150, database=None)
settings.load_profile("seeded")


def saved(builder, folder):
    import tiny

    getattr(tiny, builder)().save_pretrained(folder)
    tiny.tokenizer().save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    return saved("model", tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="session")
def tutored_model(tmp_path_factory):
    return saved("tutored", tmp_path_factory.mktemp("tutored"))


@pytest.fixture
def quick(tiny_model, tmp_path):
    """Settings of a run that takes a moment."""
    import tiny

    return {
        "model": tiny_model,
        "data": "builtin:arithmetic?size=40",
        "out": tmp_path / "run",
        "reward": f"{tiny.__file__}:lowercase_share",
        "steps": 3,
        "prompts_per_step": 4,
        "group_size": 4,
        "max_new_tokens": 6,
        "lr": 0.01,
        "device": "cpu",
    }


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("STEPWELL_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def endpoint(monkeypatch):
    import chat_server

    monkeypatch.setattr("stepwell.core.endpoint.FIRST_PAUSE_SECONDS", 0)
    with chat_server.serving() as server:
        yield server


@pytest.fixture
def scripted_run(quick, tutored_model, tmp_path_factory, monkeypatch):
    """Trains with auto and the built-in graders, for one step and at a rate that changes nothing."""
    import scripted

    quick |= {"model": tutored_model, "reward": None, "steps": 1, "validation": 0, "max_new_tokens": 32, "lr": 1e-6}

    def train(data, reply=None, **settings):
        out = tmp_path_factory.mktemp("scripted") / "run"
        return scripted.train(monkeypatch, reply, **quick | {"data": data, "out": out} | settings)

    return train


@pytest.fixture
def run(monkeypatch, capsys):
    """Runs a command, and gives its status, output and errors."""
    from stepwell.cli import main

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["stepwell", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return call
