"""A trainable model: all of its weights, or one named adapter on a base that others may share."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from stepwell.core import InputError
from stepwell.engine.attention import IMPLEMENTATION, Pattern
from stepwell.engine.hardware import Hardware
from stepwell.engine.linear import copied_forwards, unmerged_forwards

Forwards = Iterable[tuple[Any, Callable[..., Any]]]
"""Modules, each with a stand-in for its forward method."""


class Policy:
    def __init__(self, model: Any, hardware: Hardware) -> None:
        """Takes the model's active adapter as its own, or every trainable weight if it has none."""
        self.hardware = hardware
        self.device = hardware.device
        self.owner = model.eval()  # Dropout would make the update disagree with the sampler.
        self.adapter: str | None = model.active_adapter if isinstance(model, PeftModel) else None
        self.model = model.get_base_model() if self.adapter else model
        self.config = self.model.config.get_text_config()
        self.parameters = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        self.size = sum(weight.numel() for weight in model.parameters())
        self._compute_dtype = hardware.dtype if self.model.dtype != hardware.dtype else None

    def activate(self) -> None:
        if self.adapter and self.owner.active_adapter != self.adapter:
            self.owner.set_adapter(self.adapter)

    def autocast(self) -> AbstractContextManager[Any]:
        """Full weights are kept in float32, where small updates survive, and computed in the hardware's format."""
        return torch.autocast(self.device.type, self._compute_dtype, enabled=self._compute_dtype is not None)

    @contextmanager
    def shared_attention(self) -> Iterator[None]:
        """Makes `hidden_states` usable. It must also span the backward pass, which may run layers again."""
        before = self.config._attn_implementation
        self.config._attn_implementation = IMPLEMENTATION
        try:
            yield
        finally:
            self.config._attn_implementation = before

    def hidden_states(self, input_ids: Tensor, position_ids: Tensor, pattern: Pattern) -> Tensor:
        """The last layer's output, as [tokens, width]."""
        with self.autocast():
            output = self.model.base_model(
                input_ids=input_ids, position_ids=position_ids, use_cache=False, stepwell_pattern=pattern
            )
        return output.last_hidden_state.flatten(0, 1)

    def logits(self, hidden: Tensor) -> Tensor:
        with self.autocast():
            logits = self.model.get_output_embeddings()(hidden).float()
        if cap := getattr(self.config, "final_logit_softcapping", None):
            logits = torch.tanh(logits / cap) * cap
        return logits

    @contextmanager
    def for_sampling(self) -> Iterator[None]:
        """Swaps in faster linear layers that carry no gradient. The weights themselves are never written."""
        self.activate()
        room_for_copy = 4 * self.size < self.hardware.total_memory / 4
        # Copies are for merging, which needs float32, or for the processor's own layout.
        copies = room_for_copy and (self.hardware.dtype == torch.float32 or self.device.type == "cpu")
        with torch.no_grad(), self.autocast(), self._linears(copied_forwards if copies else unmerged_forwards):
            yield

    def for_updating(self) -> AbstractContextManager[None]:
        return self._linears(unmerged_forwards)

    def _linears(self, stand_ins: Callable[[Any, str | None], Forwards]) -> AbstractContextManager[None]:
        # Autocast reaches neither the packed products nor those made in place.
        return _replaced(() if self._compute_dtype else stand_ins(self.model, self.adapter))

    def checkpointed(self) -> AbstractContextManager[None]:
        """Recomputes each layer in the backward pass. The built-in switch needs training mode, and so dropout."""
        layers = (layer for layer in self.model.modules() if isinstance(layer, GradientCheckpointingLayer))
        return _replaced((layer, partial(checkpoint, layer.forward, use_reentrant=False)) for layer in layers)

    def weights(self) -> dict[str, Tensor]:
        return {name: weight.detach() for name, weight in self.parameters.items()}

    def check_fit(self, weights: Mapping[str, Tensor]) -> None:
        if {name: w.shape for name, w in weights.items()} != {name: w.shape for name, w in self.parameters.items()}:
            raise InputError("The saved weights don't fit this model. Use the model that the run began with.")

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        self.check_fit(weights)
        for name, weight in self.weights().items():
            weight.copy_(weights[name])

    @contextmanager
    def using(self, weights: Mapping[str, Tensor]) -> Iterator[None]:
        """Runs with other values of the trainable weights, such as the reference's, without copying them."""
        own = {name: weight.data for name, weight in self.parameters.items()}
        try:
            for name, weight in self.parameters.items():
                weight.data = weights[name]
            yield
        finally:
            for name, weight in self.parameters.items():
                weight.data = own[name]

    def save(self, folder: Path) -> None:
        self.activate()
        options = {"selected_adapters": [self.adapter], "save_embedding_layers": False} if self.adapter else {}
        self.owner.save_pretrained(folder, **options)


@contextmanager
def _replaced(forwards: Forwards) -> Iterator[None]:
    own: dict[Any, Any] = {}
    try:
        for module, forward in forwards:
            own.setdefault(module, vars(module).get("forward"))
            module.forward = forward
        yield
    finally:
        for module, before in own.items():
            del module.forward
            if before is not None:
                module.forward = before
