"""Runs in which a script writes the model's replies, and which record what the learner is given."""

import tomllib
from dataclasses import dataclass, field, replace
from pathlib import Path

import tiny

import stepwell
from stepwell import Group, Rollout, Task
from stepwell.engine.learner import Learner
from stepwell.engine.sampling import Completion
from stepwell.rollouts.loading import local_model

TOKENIZER = tiny.tokenizer()
UPDATE = Learner.update


def group(question, *texts, cut_off=(), **task):
    rollouts = [Rollout(text=text) for text in texts] + [Rollout(text=text, finish="length") for text in cut_off]
    return Group(task=Task(id="q", question=question, **task), rollouts=tuple(rollouts))


@dataclass
class Script:
    reply: object
    """A function from the prompt's text to the reply's."""
    prompts: list = field(default_factory=list)

    def sample(self, requests, sampling, stops, progress):
        def completion(prompt):
            self.prompts.append(prompt)
            whole = (*TOKENIZER(self.reply(prompt), add_special_tokens=False).input_ids, tiny.END)
            tokens = whole[: sampling.max_new_tokens]
            progress(1)
            return Completion(tokens, (-1.0,) * len(tokens), "stop" if tokens == whole else "length")

        return [[completion(TOKENIZER.decode(request.prompt)) for _ in range(request.count)] for request in requests]


@dataclass
class Run:
    folder: Path
    summary: dict
    samples: list
    """All that the learner was given."""
    prompts: list

    @property
    def config(self):
        return tomllib.loads((self.folder / "config.toml").read_text())

    def lines(self, name):
        return tiny.lines(self.folder / f"{name}.jsonl")

    @property
    def picks(self):
        return [line["question"] for line in self.lines("rollouts")]

    @property
    def imitated(self):
        return [TOKENIZER.decode(sample.targets) for sample in self.samples if sample.loss == "cross_entropy"]

    @property
    def largest_advantage(self):
        return max(max(sample.advantages) for sample in self.samples)


def train(monkeypatch, reply=None, **settings):
    """Without a `reply`, the model writes its own."""
    samples, script = [], Script(reply)
    monkeypatch.setattr(Learner, "update", lambda *given: samples.extend(given[1]) or UPDATE(*given))
    equipped = (lambda *given: replace(local_model(*given), sampler=script)) if reply else local_model
    monkeypatch.setattr("stepwell.rollouts.engines.local_model", equipped)
    return Run(Path(settings["out"]), stepwell.train(**settings), samples, script.prompts)
