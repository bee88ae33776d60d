"""Full weights, gradients and optimizer state divided among the ranks, with FSDP2."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard, share_comm_ctx
from torch.distributed.tensor import DTensor, distribute_tensor
from transformers.modeling_layers import GradientCheckpointingLayer

from stepwell.core import InputError, Sample, State
from stepwell.engine.learner import Totals
from stepwell.engine.ranks.learner import MOMENTS, DataParallelLearner
from stepwell.engine.ranks.world import everywhere

FILLER = Sample.of((0,), (0,))


def _local(tensor: Tensor) -> Tensor:
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


class ShardedLearner(DataParallelLearner):
    """The decoder layers are sharded. Embeddings and the head stay whole, since logits are made in uneven chunks."""

    _layers: tuple[Any, ...] = ()

    @everywhere
    def begin_training(self) -> None:
        """Until now the model was whole, so that one rank could use it alone to embed a corpus."""
        policy = self.policy
        self._layers = tuple(m for m in policy.model.modules() if isinstance(m, GradientCheckpointingLayer))
        if not self._layers:
            raise InputError(f"The layers of {type(policy.model).__name__} can't be found, so leave out --shard.")
        mesh = init_device_mesh(policy.device.type, (self.world.size,))
        precision = MixedPrecisionPolicy(policy.hardware.dtype, torch.float32, cast_forward_inputs=False)
        for layer in self._layers:
            fully_shard(layer, mesh=mesh, reshard_after_forward=True, mp_policy=precision)
        self._chain([layer for layer in policy.decoder.modules() if layer in self._layers])
        policy.parameters = {name: weight for name, weight in policy.owner.named_parameters() if weight.requires_grad}
        # The batched kernels don't take sharded and whole tensors together.
        self._begin(foreach=False)

    @staticmethod
    def _chain(layers: list[Any]) -> None:
        """Left apart, each layer would keep its whole gradient until the backward pass ends.

        A root module would join them too, but the passes enter the model at different places.
        """
        share_comm_ctx(layers)
        # By default FSDP prefetches in the order of past forward passes, which sampling makes different on each rank.
        for earlier, layer in zip(layers[:1] + layers, layers, strict=False):
            layer.set_modules_to_backward_prefetch([earlier])

    @contextmanager
    def whole_weights(self) -> Iterator[None]:
        for layer in self._layers:
            layer.set_reshard_after_forward(False)
            layer.unshard()
        try:
            yield
        finally:
            for layer in self._layers:
                layer.set_reshard_after_forward(True)
                layer.reshard()

    def _accumulate_share(self, samples: list[Sample], denominator: int, on_policy: bool) -> Totals:
        """Every pass is a collective, so ranks with fewer micro-batches run ones that count for nothing."""
        totals: Totals = defaultdict(float)
        batches = self.update_pass.micro_batches(samples, self.micro_batch_tokens)
        most = max(self.world.collect(len(batches)))
        with self._training():
            for batch in batches:
                self._backward_micro_batch(self.update_pass, batch, denominator, on_policy, totals)
            for _ in range(most - len(batches)):
                self._backward_micro_batch(self.update_pass, [FILLER], math.inf, on_policy, defaultdict(float))
        for weight in self.policy.parameters.values():
            if isinstance(weight.grad, DTensor):
                weight.grad.mul_(self.world.size)  # FSDP averages.
        return totals

    def _replicated(self) -> list[Tensor]:
        return [weight for weight in super()._replicated() if not isinstance(weight, DTensor)]

    @contextmanager
    def _as_reference(self) -> Iterator[None]:
        """FSDP keeps its own view of each shard, so the values have to change places."""

        def swap() -> None:
            for name, weight in self.policy.weights().items():
                own, other = _local(weight), _local(self.reference[name])
                held = own.clone()
                own.copy_(other)
                other.copy_(held)

        swap()
        try:
            yield
        finally:
            swap()

    def _clipped_norm(self) -> float:
        gradients = [weight.grad for weight in self.policy.parameters.values() if weight.grad is not None]
        counted = [_local(gradient) for gradient in gradients if self.world.leads or isinstance(gradient, DTensor)]
        norm = float(self.world.add_up(torch.nn.utils.get_total_norm(counted).square()).sqrt())
        if self.max_grad_norm and math.isfinite(norm) and norm > self.max_grad_norm:
            for gradient in gradients:
                _local(gradient).mul_(self.max_grad_norm / (norm + 1e-6))
        return norm

    def _received(self, given: Tensor | None, like: Tensor) -> Tensor:
        whole = super()._received(given, like)
        if not isinstance(like, DTensor):
            return whole
        return distribute_tensor(whole, like.device_mesh, like.placements, src_data_rank=None)

    def _gathered(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Whole, in the first rank's main memory. Checkpoints are then the same for any number of ranks."""
        gathered = {}
        for name, tensor in tensors.items():
            whole = tensor.full_tensor() if isinstance(tensor, DTensor) else tensor
            if self.world.leads:
                gathered[name] = whole.cpu()
        return gathered

    @everywhere
    def weights(self) -> dict[str, Tensor]:
        return self._gathered(super().weights())

    @everywhere
    def state_dict(self) -> State:
        state = super().state_dict()
        state["optimizer"]["state"] = {
            index: entry | self._gathered({name: entry[name] for name in MOMENTS})
            for index, entry in state["optimizer"]["state"].items()
        }
        return state | ({"reference": self._gathered(state["reference"])} if "reference" in state else {})

    def save(self, folder: Path) -> None:
        # What is not a parameter of its own, such as a tied head, is never sharded.
        model = self.policy.owner
        whole = self.weights()
        tied = {id(weight): name for name, weight in self.policy.parameters.items()}
        entries = model.state_dict(keep_vars=True)
        model.save_pretrained(
            folder, state_dict={k: whole[tied[id(v)]] if id(v) in tied else v for k, v in entries.items()}
        )
