"""The learner on samples that no built-in algorithm makes, and what it logs about each kind of loss."""

from dataclasses import replace

import pytest
import tiny
import torch

from stepwell.core import Sample
from stepwell.engine import passes
from stepwell.engine.learner import Learner
from stepwell.engine.objective import Objective
from stepwell.engine.passes import PlainPass, TreePass, token_logprobs

TEMPERATURE = 0.7
PROMPT = (5, 6, 7)


def with_gaps(tokens, marks, advantages, loss="policy"):
    return Sample(tokens=tokens, mask=tuple(mark == "x" for mark in marks), advantages=advantages, loss=loss)


def plain_logprobs(policy, sample):
    logprobs = (policy.model(torch.tensor([sample.tokens])).logits[0] / TEMPERATURE).log_softmax(-1)
    return torch.stack([logprobs[place - 1, token] for place, token in enumerate(sample.tokens) if sample.mask[place]])


def as_sampled(policy, sample, shifts):
    """From a sampler whose log-probabilities were higher than the policy's by `shifts`."""
    old_logprobs = plain_logprobs(policy, sample).detach() + torch.tensor(shifts)
    return replace(sample, loss="policy", old_logprobs=tuple(old_logprobs.tolist()))


def plain_losses(policy, sample):
    logprobs, advantages = plain_logprobs(policy, sample), torch.tensor(sample.advantages)
    if sample.loss == "cross_entropy":
        return -advantages * logprobs
    ratio = (logprobs - torch.tensor(sample.old_logprobs)).exp()
    return -torch.minimum(ratio * advantages, ratio.clamp(0.8, 1.28) * advantages)


def take_gradient(policy):
    gradient = torch.cat([weight.grad.flatten() for weight in policy.parameters.values()])
    policy.model.zero_grad()
    return gradient


def learner_of(policy, update_pass=None, micro_batch_tokens=99, **options):
    objective = Objective(temperature=TEMPERATURE)
    return Learner(policy, update_pass or TreePass(), objective, micro_batch_tokens=micro_batch_tokens, **options)


@pytest.mark.parametrize("update_pass", [TreePass(), PlainPass()], ids=["tree", "plain"])
@pytest.mark.parametrize("micro_batch_tokens", [1, 99])
def test_gaps_in_the_mask_and_an_advantage_for_each_token(update_pass, micro_batch_tokens, monkeypatch):
    monkeypatch.setitem(passes.CHUNK_LOGITS, "cpu", 3 * tiny.VOCABULARY)
    policy, tokens = tiny.policy(), (*PROMPT, 8, 9, 10, 11, 12, 13)
    samples = [
        as_sampled(policy, with_gaps(tokens, "...xx..xx", (1.0, -2.0, 0.5, 3.0)), [0.1, -0.1, -0.5, 0.0]),
        # The same tokens under another mask, and a branch that begins with a zero and ends in a gap.
        as_sampled(policy, with_gaps(tokens, ".x..xx..x", (-1.0, 0.7, -0.4, 2.0)), [0.5, 0.0, 0.1, 0.2]),
        as_sampled(policy, with_gaps((*PROMPT, 8, 20, 21, 22), "...x.x.", (0.0, -1.5)), [0.0, -0.1]),
        with_gaps((*PROMPT, 30, 31, 32), "..x.xx", (2.0, 0.25, 1.0), "cross_entropy"),
        as_sampled(policy, with_gaps((9, 9, 9), ".xx", (0.0, 0.0)), [0.0, 0.0]),
    ]
    loss = torch.cat([plain_losses(policy, sample) for sample in samples]).mean()
    loss.backward()
    expected = take_gradient(policy)

    totals = learner_of(policy, update_pass, micro_batch_tokens).backward(samples)
    assert (totals["loss"], totals["clipped"]) == (pytest.approx(loss.item(), rel=1e-4), 2)
    assert (take_gradient(policy) - expected).norm() < 1e-4 * expected.norm()


def test_cross_entropy_logs_its_real_loss():
    policy, sample = tiny.policy(), Sample.of(PROMPT, (8, 9, 10), 2.0)
    expected = -plain_logprobs(policy, sample).mean().item()
    learner = learner_of(policy)
    first, second = (learner.update([sample], 0.01) for _ in range(2))
    assert (first["cross_entropy"], first["loss"]) == pytest.approx((expected, 2 * expected), rel=1e-4)
    assert second["cross_entropy"] < first["cross_entropy"]
    assert first["logprob_gap"] is None


def test_cross_entropy_dilutes_no_figure_about_sampled_tokens():
    policy, imitated = tiny.policy(), Sample.of(PROMPT, tuple(range(20, 40)), 1.0)
    sampled = as_sampled(policy, Sample.of(PROMPT, (8, 9), 1.0), [0.1, -0.5])
    alone, mixed = (learner_of(policy).update(samples, 0.0) for samples in ([sampled], [sampled, imitated]))
    for metrics in (alone, mixed):
        assert (metrics["logprob_gap"], metrics["clip_fraction"]) == pytest.approx((0.3, 0.5), abs=1e-4)
    assert "cross_entropy" not in alone
    assert mixed["cross_entropy"] == pytest.approx(-plain_logprobs(policy, imitated).mean().item(), rel=1e-4)


def test_mini_batches_hold_whole_groups(monkeypatch):
    learner, dealt = learner_of(tiny.policy(), mini_batches=2), []
    backward = learner.backward
    monkeypatch.setattr(
        learner, "backward", lambda batch, **_: dealt.append([s.group for s in batch]) or backward(batch)
    )
    samples = [replace(Sample.of(PROMPT, (8,), 1.0), group=group) for group in (0, 0, 1, 1, 2, None, None)]
    assert learner.update(samples, 0.0)["updates"] == 2
    assert dealt == [[0, 0, 2, None], [1, 1, None]]


def test_whole_numbers_serve_as_advantages():
    policy = tiny.policy()
    [logprob] = token_logprobs(TreePass(), policy, [Sample.of((5, 6), (7,))], 1.0).tolist()
    learner = Learner(policy, TreePass(), Objective(), micro_batch_tokens=100)
    assert learner.update([Sample.of((5, 6), (7,), 1, (logprob,))], 0.0)["logprob_gap"] < 1e-5
