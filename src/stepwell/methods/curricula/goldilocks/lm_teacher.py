"""The paper's teacher: a language model with a linear head, fitted to √(p(1−p))."""

import random
from collections.abc import Sequence

import torch
from peft import LoraConfig, inject_adapter_in_model
from torch import Tensor

from stepwell.core import State, derive_seed
from stepwell.methods.curricula.goldilocks.encoder import Encoder
from stepwell.methods.curricula.goldilocks.teacher import Forecast, Outcome

BATCH = 8
LORA_RANK = 8


class LanguageModelTeacher:
    """The backbone is tuned through an adapter, which keeps its optimizer and checkpoints small."""

    def __init__(
        self, encoder: Encoder, *, learning_rate: float = 1e-4, epochs: int = 4, every: int = 4, seed: int = 0
    ) -> None:
        self.encoder, self.epochs, self.every, self.seed = encoder, epochs, every, seed
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(derive_seed(seed, "teacher"))
            inject_adapter_in_model(LoraConfig(r=LORA_RANK, target_modules="all-linear"), encoder.model)
            self.head = torch.nn.Linear(encoder.model.config.get_text_config().hidden_size, 1, bias=False)
        torch.nn.init.zeros_(self.head.weight)
        self.head.to(encoder.model.device)
        encoder.model.eval()
        self._weights = [w for w in (*encoder.model.parameters(), self.head.weight) if w.requires_grad]
        self._optimizer = torch.optim.AdamW(self._weights, lr=learning_rate, weight_decay=0.0)
        self._waiting = 0

    def _spread(self, pooled: Tensor) -> Tensor:
        return 0.5 * self.head(pooled)[:, 0].sigmoid()

    @torch.no_grad()
    def forecast(self, questions: Sequence[str]) -> Forecast:
        pooled = torch.from_numpy(self.encoder.embed(questions)).to(self.head.weight.device)
        return Forecast(self._spread(pooled).cpu().numpy())

    @torch.enable_grad()
    def learn(self, replay: Sequence[Outcome], new: int) -> None:
        self._waiting += new
        if self._waiting < self.every:
            return
        self._waiting = 0
        rng = random.Random(derive_seed(self.seed, "replay", replay[-1].step))
        for _ in range(self.epochs):
            shuffled = rng.sample(replay, len(replay))
            for start in range(0, len(shuffled), BATCH):
                batch = shuffled[start : start + BATCH]
                predicted = self._spread(self.encoder.pooled([outcome.question for outcome in batch]))
                torch.nn.functional.mse_loss(predicted, predicted.new_tensor([o.spread for o in batch])).backward()
                if torch.nn.utils.clip_grad_norm_(self._weights, 1.0).isfinite():
                    self._optimizer.step()
                self._optimizer.zero_grad()

    def state_dict(self) -> State:
        weights = [weight.detach() for weight in self._weights]
        return {"weights": weights, "optimizer": self._optimizer.state_dict(), "waiting": self._waiting}

    def load_state_dict(self, state: State, replay: Sequence[Outcome]) -> None:
        for weight, saved in zip(self._weights, state["weights"], strict=True):
            weight.detach().copy_(saved)
        self._optimizer.load_state_dict(state["optimizer"])
        self._waiting = state["waiting"]
