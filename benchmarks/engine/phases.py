"""The share of this machine's matrix-product rate that each phase of a step achieves.

    python benchmarks/engine/phases.py [--questions FILE] [--gsm8k FILE] [--device cuda --model NAME]

Only the base model's linear layers count as work: once for a token in sampling, and twice in an adapter's update.
Attention, the adapter and all else count as lost time. The workloads are those of speed.py.
"""

import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from speed import WORKLOADS, clock, train_stepwell, workload_parser

from stepwell.engine.hardware import choose_hardware
from stepwell.engine.learner import Learner
from stepwell.engine.linear import HAS_ONEDNN
from stepwell.engine.policy import Policy
from stepwell.engine.shared_sampler import SharedSampler, _Decoding
from stepwell.engine.vllm.sampler import VllmSampler
from stepwell.loop.step import Trainer

PHASES = {
    "the rest": (Trainer, "step"),
    "decoding": (SharedSampler, "sample"),
    "prefill": (_Decoding, "_prefill"),
    "vLLM": (VllmSampler, "sample"),
    "update": (Learner, "update"),
}


def best_rate(device: str) -> float:
    """The best of several large products, with each library that is there."""
    size = 8192 if device == "cuda" else 2048
    square = torch.randn(size, size, device=device, dtype=choose_hardware(device).dtype)
    products = [lambda: square @ square]
    if HAS_ONEDNN and device == "cpu":
        products.append(lambda: torch.ops.mkldnn._linear_pointwise(square, square, None, "none", [], ""))
    seconds = []
    for product in products * 8:
        started = clock()
        product()
        seconds.append(clock() - started)
    return 2 * size**3 / min(seconds)


class Ledger:
    """Books time and work to the innermost phase under way."""

    def __init__(self) -> None:
        self.seconds: Counter[str] = Counter()
        self.work: Counter[str] = Counter()
        self._open: list[str] = []
        for phase, (owner, name) in PHASES.items():
            setattr(owner, name, self._timed(phase, getattr(owner, name)))
        Policy.hidden_states = self._counted(Policy.hidden_states, torch.numel, _body_size)
        Policy.logits = self._counted(Policy.logits, len, lambda p: p.model.get_output_embeddings().weight.numel())

    def _timed(self, phase: str, method: Callable) -> Callable:
        def timed(*arguments: Any, **options: Any) -> Any:
            if not self._open and phase != "the rest":  # The trial at the start is no part of a step.
                return method(*arguments, **options)
            self._open.append(phase)
            started, result = clock(), method(*arguments, **options)
            spent = clock() - started
            self.seconds[self._open.pop()] += spent
            self.seconds.subtract(dict.fromkeys(self._open[-1:], spent))
            return result

        return timed

    def _counted(self, method: Callable, tokens: Callable, size: Callable[[Policy], int]) -> Callable:
        sizes: dict[Policy, int] = {}

        def counted(policy: Policy, inputs: torch.Tensor, *rest: Any) -> torch.Tensor:
            for phase in self._open[-1:]:
                sizes[policy] = sizes.get(policy) or size(policy)
                self.work[phase] += 2 * sizes[policy] * tokens(inputs) * (2 if phase == "update" else 1)
            return method(policy, inputs, *rest)

        return counted


def _body_size(policy: Policy) -> int:
    layers = policy.model.base_model.named_modules()
    return sum(m.weight.numel() for name, m in layers if isinstance(m, torch.nn.Linear) and "lora_" not in name)


if __name__ == "__main__":
    args, ledger = workload_parser(__doc__).parse_args(), Ledger()
    for name in args.workloads:
        ledger.seconds.clear()
        ledger.work.clear()
        before = best_rate(args.device)
        with tempfile.TemporaryDirectory() as out:
            # A graph's replays would pass the counters by.
            train_stepwell(replace(WORKLOADS[name], steps=args.steps or 2), args, out, cuda_graphs=False)
        rate = max(before, best_rate(args.device))
        print(f"{name}, where a large product reaches {rate / 1e9:.0f} GFLOP/s:")
        for phase, seconds in ledger.seconds.items():
            share = ledger.work[phase] / seconds / rate
            print(f"  {phase}: {seconds / ledger.seconds.total():.0%} of the time, at {share:.0%} of that rate")
