"""Turns samples into optimizer steps."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from stepwell.core import Metrics, Sample, State, StepwellError, log
from stepwell.engine.hardware import is_out_of_memory, release_memory
from stepwell.engine.objective import Objective, kl_estimate, probability_ratio
from stepwell.engine.passes import Pass, token_logprobs
from stepwell.engine.policy import Policy

Totals = defaultdict[str, float]

MOMENT_BYTES = 8
"""For each trained weight. The optimizer's two moments come with the first update, and stay."""


class Learner:
    def __init__(
        self,
        policy: Policy,
        update_pass: Pass,
        objective: Objective,
        *,
        micro_batch_tokens: int,
        mini_batches: int = 1,
        gradient_checkpointing: bool = False,
        max_grad_norm: float = 1.0,
        weight_decay: float = 0.0,
    ) -> None:
        self.policy = policy
        self.update_pass = update_pass
        self.objective = objective
        self.micro_batch_tokens = micro_batch_tokens
        self.mini_batches = mini_batches
        self.gradient_checkpointing = gradient_checkpointing
        self.max_grad_norm = max_grad_norm
        self.weight_decay = weight_decay
        self.version = 0
        """Rises whenever the weights change."""
        self.changes = 0
        """Counts the updates, and other weights for as long as those are being tried."""
        self.rescores = False
        """Whether the sampler's log-probabilities are of another distribution, and give way to this learner's."""
        self._begin(fused=True)

    def _begin(self, **kernel: Any) -> None:
        self.optimizer = torch.optim.AdamW(self.policy.parameters.values(), weight_decay=self.weight_decay, **kernel)
        self.reference = {name: w.clone() for name, w in self.policy.weights().items()} if self.objective.kl else {}
        self._reference_moved = False

    def begin_training(self) -> None:
        """Called once the rest of the run has been built."""

    def update(
        self, samples: Sequence[Sample], learning_rate: float, least_mini_batches: int = 1, on_policy: bool = False
    ) -> Metrics:
        """One optimizer step for each mini-batch of whole groups that has something to teach.

        `on_policy` says that this engine drew the samples with these very weights. Until they change, its
        log-probabilities then differ from the update's only by rounding, which the ratio must not take for a change.
        """
        self.optimizer.param_groups[0]["lr"] = learning_rate
        totals: Totals = defaultdict(float)
        norms: list[float] = []
        gap, refused = None, 0
        if self.rescores:
            scored = self._scored([s for s in samples if s.loss == "policy" and self._teaches(s)])
            samples = [replace(s, old_logprobs=scored[s]) if s in scored else s for s in samples]
        for mini_batch in _mini_batches(samples, max(self.mini_batches, least_mini_batches)):
            batch = self.backward(mini_batch, on_policy=on_policy and not norms)
            if not batch["run_tokens"]:
                continue
            norm = self._step()
            if norm is None:
                refused += 1
                continue
            # Later mini-batches differ from the sampler by design.
            if not norms and batch["sampled_tokens"] and not self.rescores:
                gap = batch["gap"] / batch["sampled_tokens"]
            norms.append(norm)
            for name, value in batch.items():
                totals[name] += value
        imitated_tokens = totals["run_tokens"] - totals["sampled_tokens"]
        return {
            "loss": totals["loss"] / max(len(norms), 1),
            **({"cross_entropy": totals["cross_entropy"] / imitated_tokens} if imitated_tokens else {}),
            "grad_norm": max(norms, default=0.0),
            "clip_fraction": totals["clipped"] / (totals["sampled_tokens"] or 1),
            "logprob_gap": gap,
            **({"kl": totals["kl"] / (totals["run_tokens"] or 1)} if self.objective.kl else {}),
            "updates": len(norms),
            "refused_updates": refused,
        }

    def backward(self, samples: Sequence[Sample], *, on_policy: bool = False) -> Totals:
        """Accumulates the gradient of the token-mean loss, whichever way micro-batches fall."""
        denominator = sum(len(sample.advantages) for sample in samples)
        self.policy.activate()
        return self._accumulate(list(filter(self._teaches, samples)), denominator, on_policy)

    def _teaches(self, sample: Sample) -> bool:
        return any(sample.advantages) or bool(self.objective.kl)

    def _scored(self, samples: list[Sample]) -> dict[Sample, tuple[float, ...]]:
        self.policy.activate()
        scored: dict[Sample, tuple[float, ...]] = {}
        for batch in self.update_pass.micro_batches(samples, self.micro_batch_tokens):
            values = iter(token_logprobs(self.update_pass, self.policy, batch, self.objective.temperature).tolist())
            scored |= {sample: tuple(islice(values, len(sample.targets))) for sample in batch}
        return scored

    def _accumulate(self, samples: list[Sample], denominator: int, on_policy: bool) -> Totals:
        while True:
            totals: Totals = defaultdict(float)
            batch = samples
            try:
                with self._training(), self._pass_for(samples) as path:
                    for batch in path.micro_batches(samples, self.micro_batch_tokens):
                        self._backward_micro_batch(path, batch, denominator, on_policy, totals)
                return totals
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
            # Part of the failed pass's gradient may have been added, so all of it is made again.
            self.optimizer.zero_grad()
            self._use_less_memory(batch)

    def _pass_for(self, samples: list[Sample]) -> AbstractContextManager[Pass]:
        if len(self.update_pass.micro_batches(samples, self.micro_batch_tokens)) > 1:
            return self.update_pass.sharing_prefix(self.policy, samples)
        return nullcontext(self.update_pass)

    @contextmanager
    def _training(self) -> Iterator[None]:
        with torch.enable_grad(), self.policy.checkpointed() if self.gradient_checkpointing else nullcontext():
            yield

    def _use_less_memory(self, failed: list[Sample]) -> None:
        release_memory()
        if len(failed) > 1:
            self.micro_batch_tokens = min(self.micro_batch_tokens, sum(len(sample.inputs) for sample in failed)) // 2
            log.warning("Out of memory. Going on with micro-batches of %d tokens.", self.micro_batch_tokens)
        elif not self.gradient_checkpointing:
            self.gradient_checkpointing = True
            log.warning("Out of memory with a single response. Going on with gradient checkpointing.")
        else:
            raise StepwellError(
                f"Out of memory with a single sequence of {len(failed[0].inputs)} tokens. "
                "Lower --max-new-tokens or --max-prompt-tokens, or train an adapter."
            )

    def _backward_micro_batch(
        self, path: Pass, batch: list[Sample], denominator: float, on_policy: bool, totals: Totals
    ) -> None:
        objective, policy = self.objective, self.policy
        values = [value for sample in batch for value in sample.advantages]
        advantages = torch.tensor(values, dtype=torch.float32, device=policy.device)
        old_logprobs = advantages.new_tensor([value for sample in batch for value in _old_logprobs(sample)])
        if objective.kl:
            with self._as_reference():
                reference = token_logprobs(self.update_pass, policy, batch, objective.temperature)

        def learn(places: Tensor, logprobs: Tensor) -> None:
            imitated = old_logprobs[places].isnan()
            old = torch.where(imitated, logprobs.detach(), old_logprobs[places])
            ratio = probability_ratio(logprobs, logprobs.detach() if on_policy else old)
            losses, clipped = objective.policy_loss(ratio, advantages[places])
            losses = torch.where(imitated, -advantages[places] * logprobs, losses)
            if objective.kl:
                divergence = kl_estimate(logprobs, reference[places])
                # Without the ratio, the estimator's gradient is that of the opposite divergence.
                losses = losses + objective.kl * divergence * (ratio if objective.kl_estimator == "weighted" else 1)
                totals["kl"] += divergence.sum().item()
            loss = losses.sum() / denominator
            loss.backward()
            sums = {
                "loss": loss,
                "cross_entropy": -(logprobs * imitated).sum(),
                "clipped": clipped.sum(),
                "gap": (logprobs - old).abs().sum(),
                "sampled_tokens": (~imitated).sum(),
            }
            for name, value in sums.items():
                totals[name] += value.item()
            totals["run_tokens"] += len(places)

        path.run(policy, batch, objective.temperature, learn)

    def _as_reference(self) -> AbstractContextManager[None]:
        return self.policy.using(self.reference)

    def _clipped_norm(self) -> float:
        """Clips the gradient, and returns its norm before that."""
        return float(torch.nn.utils.clip_grad_norm_(self.policy.parameters.values(), self.max_grad_norm or math.inf))

    def _step(self) -> float | None:
        """Returns the gradient's norm, or None after refusing a gradient that is not finite."""
        norm = self._clipped_norm()
        if math.isfinite(norm):
            self.changes += 1  # First, since an interrupt may leave the step half taken.
            self.optimizer.step()
            self.version += 1
        self.optimizer.zero_grad()
        return norm if math.isfinite(norm) else None

    def begin_phase(self) -> None:
        """Forgets the optimizer's moments, and makes the current weights the reference."""
        self.optimizer.state.clear()
        self._move_reference(self.policy.weights())

    def _move_reference(self, weights: Mapping[str, Tensor]) -> None:
        for name, weight in self.reference.items():
            weight.copy_(weights[name])
        self._reference_moved = True

    def weights(self) -> dict[str, Tensor]:
        return self.policy.weights()

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        self.policy.load_weights(weights)
        self.version += 1

    @contextmanager
    def trying(self, weights: Mapping[str, Tensor]) -> Iterator[None]:
        """Samples with other weights, if any are given, on every rank and in vLLM too."""
        if not weights:
            yield
            return
        own = {name: weight.to("cpu", copy=True) for name, weight in self.weights().items()}
        self.changes += 1
        self.load_weights(weights)
        yield
        self.load_weights(own)
        self.changes -= 1

    def save(self, folder: Path) -> None:
        self.policy.save(folder)

    def state_dict(self) -> State:
        """Until it moves, the reference is the starting model, which a resumed run loads anyway."""
        return {
            "optimizer": self.optimizer.state_dict(),
            **({"reference": self.reference} if self._reference_moved else {}),
        }

    def load_state_dict(self, state: State) -> None:
        self._load_moments(state["optimizer"]["state"])
        if "reference" in state:
            self._move_reference(state["reference"])

    def _load_moments(self, entries: dict[int, dict[str, Tensor]]) -> None:
        """The optimizer's options stay this run's own, since its kernel depends on the hardware."""
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": entries})


def _old_logprobs(sample: Sample) -> Sequence[float]:
    """NaN marks the tokens under cross-entropy."""
    return sample.old_logprobs if sample.loss == "policy" else [math.nan] * len(sample.advantages)


def _mini_batches(samples: Sequence[Sample], count: int) -> list[list[Sample]]:
    """Whole groups, dealt out in turn."""
    batches: list[list[Sample]] = [[] for _ in range(count)]
    turns: dict[object, int] = {}
    for sample in samples:
        turn = turns.setdefault(object() if sample.group is None else sample.group, len(turns))
        batches[turn % count].append(sample)
    return batches
