"""Stops tiny runs at random moments, by every means and for every method, and resumes them.

    python tests/faults.py [--rounds 2] [--seed 0]

A round is one run for each method and means. It must lose no finished step where it had the chance to save, print no
traceback, report no false success, and resume to the rollouts and weights of an unbroken run.
"""

import argparse
import multiprocessing
import os
import pty
import random
import shutil
import signal
import sys
import tempfile
import threading
from pathlib import Path

import tiny
import tomli_w

from stepwell.cli import main
from stepwell.loop import signals
from stepwell.methods.registry import METHODS
from stepwell.runs.folder import RunFolder

STEPS = 6
USER_FILE = """
import os, signal, sys, time
import stepwell

calls = 0

def right(completions, **_):
    global calls
    calls += 1
    fault, call = os.environ.get("FAULT", "none 0").rsplit(" ", 1)
    if calls == int(call):
        if "hangs" in fault:
            os.kill(os.getpid(), signal.SIGTERM)
        sys.exit(0) if "exits" in fault else time.sleep(600) if "hangs" in fault else 1 / 0
    print("A reward may print.")
    return [str(text)[-1] in "12" for text in completions]

class First(stepwell.Curriculum):
    def __init__(self, tasks):
        self.tasks = tasks

    def propose(self, count):
        return self.tasks[:count]
"""
SUMS = [
    {"question": f"{n + 10}+20?", "answer": n % 4 + 1, "solution": f"={n % 4 + 1}", "level": n % 2} for n in range(12)
]
# Every reply begins with the right sum and ends wrongly, so there is one to mend and then to rehearse.
MISCALCULATED = [{"question": f"{letter * 2} 5+7?", "answer": 12} for letter in "abcdefghijkl"]
CASES = [{"type": "assert", "input": f"assert f() > {n}", "label": tier} for n, tier in enumerate(("basic", "edge"), 1)]
CODE = [{"prompt": [{"role": "user", "content": f"{n}+1?"}], "tests": CASES} for n in range(8)]
LABELLED = {"data": "sums.jsonl", "reward": "mine.py:right", "holdout": 2}
# The aids of auto need the built-in grader, so here the user's code that fails is the measure.
MENDED = {"data": "miscalculated.jsonl", "measure": "mine.py:right", "holdout": 2, "reply_start": "5+7="}
MENDED |= {"max_new_tokens": 4}
VOTED = {
    "targets": "sums.jsonl",
    "eval": "sums.jsonl",
    "reward": "mine.py:right",
    "guard": "warn",
    "guard_questions": 3,
}
WRITTEN = VOTED | {"solver_steps": 3, "synthesizer_steps": 1, "synthesizer_questions": 2, "pool_size": 4}
WRITTEN |= {"synthesizer_max_new_tokens": 28}
RETRIEVED = {"targets": "sums.jsonl", "embedder": "policy", "decontaminate": False, "reselect_every": 2}
RUNS = {
    "auto": MENDED | {"teacher_model": "model", "validation": 2, "save_every": 2},
    "hints": LABELLED | {"max_new_tokens": 24},
    "nudge": LABELLED | {"max_new_tokens": 16},
    "sft": LABELLED | {"max_new_tokens": 24},
    "imitate": LABELLED | {"max_new_tokens": 24, "imitation_epochs": 1},
    "goldilocks": LABELLED | {"teacher_model": "model"},
    "uniform": LABELLED | {"lora_rank": 0, "lr": 1e-4, "kl": 0.1, "eval_every": 2},
    "dapo": LABELLED,
    "levels": LABELLED,
    "ttc": LABELLED | RETRIEVED,
    "ttrl": VOTED,
    "ttcs": WRITTEN | {"synthesizer_prompt": "{question}~"},
    "rzero": WRITTEN | {"synthesizer_prompt": "~"},
    "tarot": {"data": "code.jsonl", "measure": "mine.py:right", "reply_start": tiny.CODE_START, "max_new_tokens": 1}
    | {"tier_policy": "adaptive"},
    "goldilocks+dapo": LABELLED | {"teacher_model": "model", "teacher": "lm", "candidates": 2},
    "mine.py:First+ttc": LABELLED | RETRIEVED,
}
SIGNALS = {
    "Ctrl-C in a pipe": signal.SIGINT,
    "closed standard error": signal.SIGTERM,
    "hang-up": signal.SIGHUP,
    "kill": signal.SIGKILL,
    "kill and move": signal.SIGKILL,
    "kill and torn files": signal.SIGKILL,
}
MEANS = [*SIGNALS, "reward raises", "reward exits", "reward hangs"]

# Each run is a fork of a process that has already paid for the imports.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    [
        *("stepwell.cli", "stepwell.loop.run", "stepwell.rollouts.engines", "stepwell.reports.pages"),
        *("transformers.models.llama.modeling_llama", "pytest"),
        *("networkx", "torch._inductor.compile_fx"),  # bitsandbytes wants them. It may start CUDA, so it must wait.
    ]
)


def steps_logged(run):
    return (run / "metrics.jsonl").read_bytes().count(b"\n") if (run / "metrics.jsonl").exists() else 0


def last_chance(means):
    """After the last step only a kill stops a run. Any other signal lets it finish."""
    return STEPS if "kill" in means else STEPS - 1


def plan_signal(means, step, delay):
    """It comes `delay` seconds after `step`. The run waits for it at its last chance, so it is never too late."""
    timer = threading.Timer(delay, os.kill, (os.getpid(), SIGNALS[means]))

    def watch(name):
        original = getattr(RunFolder, name)

        def watched(folder, *arguments):
            if name == "save_summary":
                timer.join()
            original(folder, *arguments)
            if timer.ident is None and steps_logged(folder.path) == step:
                timer.start()
            if "kill" not in means and steps_logged(folder.path) == last_chance(means):
                timer.join()

        setattr(RunFolder, name, watched)

    for name in ("rewind_logs", "append", "save_summary"):
        watch(name)


def command(project, means, call, moment):
    """`stepwell train --resume`, with its output where a user's would be."""
    os.chdir(project)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # Under nohup, a hang-up would be ignored and prove nothing.
    os.environ |= {"FAULT": f"{means} {call}", "STEPWELL_CACHE": str(project / "cache")}
    signals.GRACE_SECONDS = 0.5 if means == "reward hangs" else 600
    output = os.open("output", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    if means in ("Ctrl-C in a pipe", "hang-up"):  # The reader is gone before the signal comes.
        reader, output = pty.openpty() if means == "hang-up" else os.pipe()
        os.close(reader)
    for descriptor in (1, 2):
        os.dup2(output, descriptor)
    if means == "closed standard error":
        os.close(2)
        sys.stderr = None
    if moment:
        plan_signal(means, *moment)
    sys.argv = ["stepwell", "train", "--config", "settings.toml", "--resume"]
    main()


def start(project, means="none", call=0, moment=None):
    process = PROCESSES.Process(target=command, args=(project, means, call, moment), daemon=True)
    process.start()
    return process


def finish(process):
    process.join(300)
    process.kill()
    return process.exitcode


def write_project(method, model, folder):
    """Returns the run's settings, whose paths start at that folder."""
    shutil.copytree(model, folder / "model")
    (folder / "mine.py").write_text(USER_FILE)
    tiny.write_lines(folder / "sums.jsonl", SUMS)
    tiny.write_lines(folder / "miscalculated.jsonl", MISCALCULATED)
    tiny.write_lines(folder / "code.jsonl", CODE)
    settings = {"model": "model", "method": method, "out": "run", "steps": STEPS, "save_every": 4, "device": "cpu"}
    return settings | {"prompts_per_step": 3, "group_size": 4, "max_new_tokens": 3, "lr": 0.002} | RUNS[method]


class Bench:
    """One method's project, and its unbroken run."""

    def __init__(self, method, model, folder):
        self.folder, self.template = folder, folder / "template"
        settings = write_project(method, model, self.template)
        (self.template / "settings.toml").write_text(tomli_w.dumps(settings))
        whole = shutil.copytree(self.template, folder / "whole")
        self.whole_run = whole / "run"
        assert finish(start(whole)) == 0, (whole / "output").read_text()
        self.expected = tiny.outcome(whole / "run")
        self.calls = (whole / "output").read_text().count("A reward may print.")
        self.step_seconds = min(line["seconds"] for line in tiny.lines(whole / "run/metrics.jsonl"))

    def check(self, means, rng):
        project = shutil.copytree(self.template, Path(tempfile.mkdtemp(dir=self.folder), "project"))
        run, wanted = project / "run", SIGNALS.get(means, signal.SIGTERM)
        if means in SIGNALS:
            moment = rng.randint(0, last_chance(means)), rng.uniform(0, 2 * self.step_seconds)
            status = finish(start(project, means, moment=moment))
        else:
            status = finish(start(project, means, rng.randint(1, self.calls)))
        assert not (run / "summary.json").exists(), f"The fault came too late: {means}"
        assert status == (-wanted if "kill" in means else 2 if means in MEANS[-3:-1] else 128 + wanted)
        if "kill" not in means:
            saved = max((int(path.name.split("-")[1]) for path in run.glob("checkpoints/step-*")), default=0)
            assert saved == steps_logged(run)
        if "reward" in means:
            assert any(name in (project / "output").read_text() for name in ("right failed", "reward right", "measure"))
        if means == "kill and move":
            project = project.rename(project.with_name("moved"))
        if means == "kill and torn files":
            with (run / "metrics.jsonl").open("a") as log:
                log.write('{"step": 9, "sec')
            if any(run.glob("checkpoints/step-*")):
                (run / "summary.json").write_text('{"format_version": 1, "me')
        assert finish(start(project)) == 0, (project / "output").read_text()
        assert "Traceback" not in (project / "output").read_text()
        assert tiny.outcome(project / "run") == self.expected
        shutil.rmtree(project)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    assert set(METHODS) <= set(RUNS)
    chance = random.Random(args.seed)
    with tempfile.TemporaryDirectory() as scratch:
        for part in (tiny.tutored(), tiny.tokenizer()):
            part.save_pretrained(Path(scratch, "model"))
        for number, name in enumerate(RUNS):
            bench = Bench(name, Path(scratch, "model"), Path(scratch, str(number)))
            for how in MEANS * args.rounds:
                bench.check(how, chance)
            print(f"{name}: {len(MEANS) * args.rounds} runs stopped and resumed", flush=True)
