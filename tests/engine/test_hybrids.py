"""Recurrent layers on the fast paths, where prompts are long enough to be shared."""

from dataclasses import replace

import families
import pytest
import torch

from stepwell.core import Sample, Sampling, unwatched
from stepwell.engine import backend, mixers
from stepwell.engine.hardware import choose_hardware
from stepwell.engine.learner import Learner
from stepwell.engine.loading import load_policy
from stepwell.engine.objective import Objective
from stepwell.engine.passes import PlainPass, TreePass, token_logprobs
from stepwell.engine.sampling import Request
from stepwell.engine.shared_sampler import SharedSampler

SYSTEM = tuple(range(10, 60))
PROMPTS = [(*SYSTEM, *range(100, 120)), (*SYSTEM, *range(130, 153)), (*SYSTEM, 7), (*SYSTEM, 8, 9)]


def policy_of(family, folder):
    policy = load_policy(families.save(family, folder), choose_hardware("cpu", "float32"), lora_rank=4)
    for weight in policy.weights().values():
        weight.normal_(std=0.1)
    return policy


def sampled(sampler, requests):
    groups = sampler.sample(requests, Sampling(max_new_tokens=20), lambda tokens: tokens[-1] % 8 == 0, unwatched)
    pairs = zip(requests, groups, strict=True)
    return [Sample.of(r.prompt, c.token_ids, (-1) ** n, c.logprobs) for r, group in pairs for n, c in enumerate(group)]


def assert_own_logprobs(policy, samples):
    drawn = torch.tensor([value for sample in samples for value in sample.old_logprobs])
    assert torch.allclose(drawn, token_logprobs(PlainPass(), policy, samples, 1.0), atol=1e-3)


@pytest.mark.parametrize("family", families.HYBRIDS)
def test_shared_prompts_give_the_plain_paths_log_probabilities_and_gradient(family, tmp_path):
    policy, requests = policy_of(family, tmp_path), [Request(prompt, 3, seed) for seed, prompt in enumerate(PROMPTS)]
    for sampler in (SharedSampler(policy, 8, 10**4), SharedSampler(policy, 8, 500, burst_tokens=4)):
        assert_own_logprobs(policy, samples := sampled(sampler, requests))
    samples += [Sample.of(PROMPTS[0], (5,), 1.0), Sample.of(PROMPTS[1], (5, 6), 1.0)]

    def gradient(path, **options):
        policy.model.zero_grad()
        Learner(policy, path, Objective(), **options).backward(samples)
        return torch.cat([weight.grad.flatten() for weight in policy.parameters.values()])

    wanted = gradient(PlainPass(), micro_batch_tokens=4096)
    for options in ({"micro_batch_tokens": 4096}, {"micro_batch_tokens": 120, "gradient_checkpointing": True}):
        assert (gradient(TreePass(), **options) - wanted).norm() < 1e-3 * wanted.norm()


def test_a_groups_prompt_passes_a_recurrent_layer_once(tmp_path, monkeypatch):
    policy, shapes, continued = policy_of("lfm2", tmp_path), [], mixers._continued
    monkeypatch.setattr(mixers, "_continued", lambda *given: shapes.append(given[1].shape[:2]) or continued(*given))
    token_logprobs(TreePass(), policy, [Sample.of(SYSTEM, (first, 5, 6, 7)) for first in range(8)], 1.0)
    assert shapes == [(1, len(SYSTEM)), (8, 3)]


def test_a_later_turn_starts_from_the_right_state(tmp_path):
    sampler = SharedSampler(policy := policy_of("qwen3_5", tmp_path), 8, 10**4)
    [first] = sampled(sampler, [request := Request(PROMPTS[0], 1, 0, goes_on=True)])
    later = replace(request, prompt=(*first.tokens, 5, 6), follows=len(first.tokens))
    assert_own_logprobs(policy, sampled(sampler, [later]))


def test_the_states_of_all_rows_fit_in_half_of_the_cache(tmp_path, monkeypatch):
    policy = policy_of("qwen3_5", tmp_path)
    assert (policy.state_bytes, policy.cache_bytes_per_token) == (4 * 8 * 8 * 4, 2 * 2 * 8 * 4)
    monkeypatch.setattr(backend, "_cache_bytes", lambda *_: 20 * policy.state_bytes)
    assert backend.shared_sampler(policy).max_rows == 10
