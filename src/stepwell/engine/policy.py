"""A trainable model: all of its weights, or one named adapter on a base that others may share."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel
from transformers.modeling_layers import GradientCheckpointingLayer

from stepwell.core import InputError, log
from stepwell.engine.attention import IMPLEMENTATION, Pattern
from stepwell.engine.blocks import block_forwards
from stepwell.engine.half_weights import HalfWeights
from stepwell.engine.hardware import Hardware
from stepwell.engine.linear import copied_forwards, linear_layers, unmerged_forwards
from stepwell.engine.mixers import mixer_forwards, mixers_of, state_bytes

Forwards = Iterable[tuple[Any, Callable[..., Any]]]
"""Modules, each with a stand-in for its forward method."""


def text_decoder(model: Any) -> Any:
    """The layers without the head or a vision tower. Some models give the name to their head instead."""
    decoder = model.get_decoder()
    headless = isinstance(decoder, PreTrainedModel) and model.get_output_embeddings() not in set(decoder.modules())
    return decoder if headless else model.base_model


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
        self.decoder = text_decoder(self.model)
        self.mixers = mixers_of(self.decoder)
        self.size: int = self.model.num_parameters()  # This counts packed weights in full.
        self._rotaries: Forwards = ()
        self._head_is_linear: bool | None = None
        self._halves = HalfWeights()
        # Finding these takes longer than a GPU's forward pass.
        self._blocks, self._linear_layers = list(block_forwards(self.decoder)), list(linear_layers(self.model))
        self._compute_dtype = hardware.dtype if self.model.dtype != hardware.dtype else None

    @property
    def cache_bytes_per_token(self) -> int:
        def width(layer: Any) -> int:
            heads = getattr(layer, "num_attention_heads", None) or 1
            head_size = getattr(layer, "head_dim", None) or layer.hidden_size // heads
            return (getattr(layer, "num_key_value_heads", None) or heads) * head_size

        layers = self.config.per_layer_config
        if self.mixers:
            layers = compress(layers, (kind in ("full_attention", "hybrid") for kind in self.config.layer_types))
        return max(1, 2 * sum(map(width, layers)) * self.hardware.dtype.itemsize)

    @property
    def state_bytes(self) -> int:
        """What the recurrent layers keep of a sequence, whatever its length."""
        return sum(map(state_bytes, self.mixers))

    @property
    def copy_bytes(self) -> int:
        """The most that sampling takes for copies of the weights, which are merged, joined or laid out for speed."""
        fits = 4 * self.size < self.hardware.total_memory / 4
        return self.size * self.hardware.dtype.itemsize if fits or self._compute_dtype else 0

    @property
    def spare_memory(self) -> int:
        """Of a GPU, beside the weights and their copies."""
        weights = sum(weight.nbytes for weight in self.model.parameters())
        held = max(weights, torch.cuda.memory_allocated(self.device))  # A judge or a second model counts too.
        return self.hardware.total_memory - held - self.copy_bytes

    @property
    def short_context(self) -> int | None:
        """The length up to which LongRoPE keeps the frequencies that the model was first trained with."""
        rope = getattr(self.config, "rope_parameters", None) or {}
        return rope.get("original_max_position_embeddings") if rope.get("rope_type") == "longrope" else None

    def fix_frequencies(self, longest_sequence: int) -> None:
        """LongRoPE picks its frequencies by a batch's last position. As in vLLM, the longest sequence picks for all."""
        if self.short_context and longest_sequence > self.short_context:
            log.warning(
                "The limits allow more than %d tokens, so every sequence gets the model's frequencies for long ones. "
                "Plain transformers replies otherwise to short ones. Lower --max-prompt-tokens or --max-new-tokens.",
                self.short_context,
            )
        self._rotaries = [
            (module, partial(_rotary_as_if_at, longest_sequence - 1, module))
            for module in self.decoder.modules()
            if getattr(module, "rope_type", None) == "longrope"
        ]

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
            with _replaced(mixer_forwards(self.mixers)):
                yield
        finally:
            self.config._attn_implementation = before

    def hidden_states(self, input_ids: Tensor, position_ids: Tensor, pattern: Pattern) -> Tensor:
        """The last layer's output, as [tokens, width]."""
        with self.autocast():
            output = self.decoder(
                input_ids=input_ids, position_ids=position_ids, use_cache=False, stepwell_pattern=pattern
            )
        self._output_type = type(output)
        return output.last_hidden_state.flatten(0, 1)

    def logits(self, hidden: Tensor) -> Tensor:
        """Of what `hidden_states` returned."""
        if self._head_is_linear is None:
            with torch.no_grad():
                row = hidden[:1].detach()
                self._head_is_linear = torch.equal(self._linear_head(row), self._own_head(self._output_type, row))
        return self._linear_head(hidden) if self._head_is_linear else self._own_head(self._output_type, hidden)

    def _linear_head(self, hidden: Tensor) -> Tensor:
        with self.autocast():
            return self.model.get_output_embeddings()(hidden)

    def _own_head(self, output_type: Any, hidden: Tensor) -> Tensor:
        """Models scale or cap their logits in many ways, so this is the model's own forward, without the decoder."""
        given = output_type(last_hidden_state=hidden[:, None])
        tokens = torch.zeros(len(hidden), 1, dtype=torch.long, device=hidden.device)
        with self.autocast(), _replaced([(self.decoder, lambda *_, **__: given)]):
            return self.model(input_ids=tokens, use_cache=False).logits[:, 0]

    def plain_forward(self, input_ids: Tensor, mask: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """The model's own forward method in two halves: states for every token, and a function from some to logits."""
        whole, outputs = self.decoder.forward, []

        def recording(*arguments: Any, **options: Any) -> Any:
            outputs.append(output := whole(*arguments, **options))
            return type(output)(last_hidden_state=output.last_hidden_state[:1, :1])

        cut = [] if self.decoder is self.model else [(self.decoder, recording)]
        with self.autocast(), _replaced([*self._rotaries, *cut]):
            output = self.model(input_ids=input_ids, attention_mask=mask, use_cache=False)
        if not outputs:
            return output.logits, lambda rows: rows
        return outputs[0].last_hidden_state, partial(self._own_head, type(outputs[0]))

    @contextmanager
    def for_sampling(self) -> Iterator[None]:
        """Swaps in faster linear layers that carry no gradient. The weights themselves are never written."""
        self.activate()
        linears = copied_forwards(self._halves, self.model, self.adapter) if self.copy_bytes else self._unmerged()
        with torch.no_grad(), self.autocast(), self._standing_in(linears):
            yield

    def for_updating(self) -> AbstractContextManager[None]:
        return self._standing_in(self._unmerged())

    def _unmerged(self) -> Forwards:
        return unmerged_forwards(self._linear_layers, self.adapter)

    def _standing_in(self, linears: Forwards) -> AbstractContextManager[None]:
        # Autocast reaches neither the packed products nor those made in place.
        return _replaced(self._rotaries if self._compute_dtype else [*self._rotaries, *self._blocks, *linears])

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


def _rotary_as_if_at(last: int, rotary: Any, states: Tensor, position_ids: Tensor) -> tuple[Tensor, Tensor]:
    positions = torch.nn.functional.pad(position_ids.clamp(max=last), (0, 1), value=last)
    cos, sin = type(rotary).forward(rotary, states, positions)
    return cos[..., :-1, :], sin[..., :-1, :]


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
