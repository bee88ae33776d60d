"""The shared-work paths against a plain implementation that runs one sequence at a time."""

import random
from dataclasses import replace

import pytest
import tiny
import torch

from stepwell import Group, Rollout, StepwellError, Task, Verdict
from stepwell.core import Sample, Sampling
from stepwell.engine import logprobs, passes, shared_sampler, tree, tree_attention
from stepwell.engine.adapters import add_adapter
from stepwell.engine.backend import choose_backend, fast_path_obstacle
from stepwell.engine.learner import Learner
from stepwell.engine.objective import Objective
from stepwell.engine.passes import PlainPass, TreePass
from stepwell.engine.plain_sampler import PlainSampler
from stepwell.engine.policy import Policy
from stepwell.engine.sampling import Request
from stepwell.engine.shared_sampler import SharedSampler
from stepwell.methods.algorithms.grpo import GrpoSettings, group_samples

# Few tokens make identical partial completions and early stops common.
VOCABULARY = 8
PROMPTS = [(2, 3, 4, 5, 6, 7, 2, 3), (2, 3, 4, 5, 6, 7, 2, 3, 4, 4), (2, 3, 4, 5, 6, 7, 5), (2, 3, 4, 7), (2, 3, 4, 7)]
SAMPLING = Sampling(max_new_tokens=9, temperature=0.6)


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(tree, "BLOCK_TOKENS", 7)
    monkeypatch.setattr(shared_sampler, "SHORTEST_PREFIX", 2)
    monkeypatch.setattr(passes, "SHORTEST_PREFIX", 2)
    monkeypatch.setattr(logprobs, "CACHED_LOGITS", 2 * VOCABULARY)
    monkeypatch.setitem(passes.CHUNK_LOGITS, "cpu", 5 * VOCABULARY)


def sample(sampler, prompts=PROMPTS, sampling=SAMPLING, count=6):
    requests = [Request(prompt, count, seed) for seed, prompt in enumerate(prompts)]
    return sampler.sample(requests, sampling, lambda tokens: tokens[-1] == tiny.EOS, lambda _: None)


def plain_logprobs(policy, prompt, completion):
    logits = policy.model(torch.tensor([prompt + completion])).logits[0, len(prompt) - 1 : -1]
    return (logits / SAMPLING.temperature).log_softmax(-1)[range(len(completion)), completion]


def scored_groups(policy):
    """Mixed groups, a unanimous one, and one with an unscorable response."""
    scores = [[0, 1, 0, 0, 1, 0], [1] * 6, [None, 1, 0, 0.5, 0, 0], [1, 0, 1, 1, 1, 1], [0, 0, 0, 1, 1, 1]]
    return [
        Group(
            task=Task(id="", question=""),
            prompt_ids=prompt,
            rollouts=tuple(Rollout(text="", token_ids=c.token_ids, logprobs=c.logprobs) for c in completions),
            verdicts=tuple(Verdict(score=score) for score in row),
        )
        for prompt, completions, row in zip(PROMPTS, sample(choose_backend(policy).sampler), scores, strict=True)
    ]


def samples_of(groups):
    return [sample for number, group in enumerate(groups) for sample in group_samples(group, number, GrpoSettings())]


def take_gradient(policy):
    gradient = torch.cat([weight.grad.flatten() for weight in policy.parameters.values()])
    policy.model.zero_grad()
    return gradient


def textbook_gradient(policy, groups, kl, start):
    losses = []
    for group in groups:
        rewards = torch.tensor(group.rewards, dtype=torch.float32)
        for rollout, verdict in zip(group.rollouts, group.verdicts, strict=True):
            if verdict.score is None:
                continue
            with torch.no_grad(), policy.using(start):
                reference = plain_logprobs(policy, group.prompt_ids, rollout.token_ids)
            advantage = (verdict.score - rewards.mean()) / (rewards.std() + 1e-4)
            logprobs = plain_logprobs(policy, group.prompt_ids, rollout.token_ids)
            ratio = (logprobs - torch.tensor(rollout.logprobs)).exp()
            loss = -torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.28) * advantage)
            if advantage < 0:
                loss = torch.minimum(loss, -3 * advantage)
            losses.append(loss + kl * ratio * ((reference - logprobs).exp() - (reference - logprobs) - 1))
    torch.cat(losses).mean().backward()
    return take_gradient(policy)


def assert_same_gradient(actual, expected):
    assert expected.norm() > 1e-3
    assert (actual - expected).norm() < 1e-4 * expected.norm()


@pytest.mark.parametrize("family", tiny.CONFIGS)
def test_sampler_matches_the_model_and_the_plain_sampler(family):
    policy = tiny.policy(family, vocabulary=VOCABULARY)
    assert fast_path_obstacle(SharedSampler(policy, 8, 10**6)) is None
    # Eight rows for thirty samples force refills.
    fast, plain = sample(SharedSampler(policy, 8, 10**6)), sample(PlainSampler(policy, 7, 10**6))
    assert [[c.token_ids for c in group] for group in fast] == [[c.token_ids for c in group] for group in plain]
    for prompt, group in zip(PROMPTS, fast, strict=True):
        for completion in group:
            expected = plain_logprobs(policy, prompt, completion.token_ids)
            assert torch.allclose(torch.tensor(completion.logprobs), expected, atol=1e-4)


@pytest.mark.parametrize("family", tiny.CONFIGS)
@pytest.mark.parametrize(("lora_rank", "kl"), [(4, 0.0), (0, 0.0), (4, 0.3)])
def test_gradient_equals_the_textbook_one(family, lora_rank, kl):
    policy = tiny.policy(family, lora_rank, VOCABULARY)
    start = {name: weight.clone() for name, weight in policy.weights().items()}
    learner = Learner(policy, TreePass(), Objective(temperature=0.6, kl=kl), micro_batch_tokens=60)
    groups = scored_groups(policy)
    for weight in policy.weights().values():  # Move off the sampler's policy, so that clips and KL take effect.
        weight += (0.1 if lora_rank else 0.03) * torch.randn_like(weight)
    assert learner.backward(samples_of(groups))["clipped"] > 0
    assert_same_gradient(take_gradient(policy), textbook_gradient(policy, groups, kl, start))


@pytest.mark.parametrize("update_pass", [TreePass(), PlainPass()])
@pytest.mark.parametrize(("tokens", "checkpointing"), [(1, False), (40, True), (10_000, False)])
def test_gradient_does_not_depend_on_micro_batches_or_checkpointing(update_pass, tokens, checkpointing):
    policy = tiny.policy("gpt2", vocabulary=VOCABULARY)  # GPT-2 has dropout, which must stay off.
    groups, objective = scored_groups(policy), Objective(temperature=0.6)
    learner = Learner(policy, update_pass, objective, micro_batch_tokens=tokens, gradient_checkpointing=checkpointing)
    learner.backward(samples_of(groups))
    assert_same_gradient(take_gradient(policy), textbook_gradient(policy, groups, 0, policy.weights()))


def test_a_shared_prefix_is_run_once_for_all_micro_batches(monkeypatch):
    policy, prefix, lengths = tiny.policy(vocabulary=VOCABULARY), (2, 3, 4, 5) * 10, []
    samples = [Sample.of((*prefix, first, 7), (3, 4, 1), 1.0) for first in range(2, 8)]
    Learner(policy, PlainPass(), Objective(), micro_batch_tokens=1000).backward(samples)
    expected, run = take_gradient(policy), policy.hidden_states
    monkeypatch.setattr(policy, "hidden_states", lambda ids, *rest: lengths.append(ids.numel()) or run(ids, *rest))
    Learner(policy, TreePass(), Objective(), micro_batch_tokens=8).backward(samples)
    assert lengths == [40, 8, 8, 8]
    assert_same_gradient(take_gradient(policy), expected)


def test_the_samplers_rounding_clips_nothing_until_the_weights_have_changed():
    def update(samples, mini_batches):
        policy = tiny.policy(vocabulary=VOCABULARY)
        learner = Learner(policy, TreePass(), Objective(temperature=0.6), micro_batch_tokens=60)
        return learner.update(samples, 0.0, mini_batches, on_policy=True)

    exact = samples_of(scored_groups(tiny.policy(vocabulary=VOCABULARY)))
    rounded = [replace(s, old_logprobs=tuple(value - 0.3 for value in s.old_logprobs)) for s in exact]
    first = update(rounded, 1)
    assert (first["clip_fraction"], first["logprob_gap"]) == (0, pytest.approx(0.3, abs=1e-3))
    assert first["grad_norm"] == pytest.approx(update(exact, 1)["grad_norm"])
    assert update(rounded, 2)["clip_fraction"] > 0


@pytest.mark.parametrize("family", ["llama", "gemma2", "mistral"])
def test_long_branches_give_the_same_samples_and_gradient(family, monkeypatch):
    policy = tiny.policy(family, vocabulary=VOCABULARY)
    groups = scored_groups(policy)
    monkeypatch.setattr(tree, "BLOCK_TOKENS", 2)
    monkeypatch.setattr(tree_attention, "MASKED_TOKENS", 2)
    again = scored_groups(policy)
    assert [r.token_ids for g in again for r in g.rollouts] == [r.token_ids for g in groups for r in g.rollouts]
    Learner(policy, TreePass(), Objective(temperature=0.6), micro_batch_tokens=99).backward(samples_of(groups))
    assert_same_gradient(take_gradient(policy), textbook_gradient(policy, groups, 0, policy.weights()))


@pytest.mark.parametrize("family", ["llama", "gemma2"])
def test_what_the_backward_pass_keeps_grows_linearly(family):
    policy = tiny.policy(family, vocabulary=VOCABULARY)
    policy.config.max_position_embeddings = 4096

    def kept_bytes(length):
        storages = {}

        def keep(tensor):
            storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
            return tensor

        samples = [Sample.of((2, 3), (first,) * length) for first in (4, 5)]
        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            TreePass().run(policy, samples, 1.0, lambda *_: None)
        return sum(storage.nbytes() for storage in storages.values())

    assert kept_bytes(1200) < 4.1 * kept_bytes(300)


def test_running_out_of_memory_shrinks_the_micro_batch_and_keeps_the_gradient(caplog):
    policy = tiny.policy(lora_rank=0, vocabulary=VOCABULARY)
    groups, room = scored_groups(policy), [25]
    expected = textbook_gradient(policy, groups, 0, policy.weights())

    def refuse(_, gradients):
        if gradients[0].shape[1] > room[0]:  # By now the head has its share of the gradient.
            raise torch.OutOfMemoryError

    policy.model.model.norm.register_full_backward_pre_hook(refuse)
    learner = Learner(policy, TreePass(), Objective(temperature=0.6), micro_batch_tokens=10_000)
    learner.backward(samples_of(groups))
    assert "Out of memory" in caplog.text
    assert_same_gradient(take_gradient(policy), expected)
    room[0] = 1
    with pytest.raises(StepwellError, match="single sequence"):
        learner.backward(samples_of(groups))
    assert learner.gradient_checkpointing


def test_running_out_of_memory_in_sampling_takes_fewer_rows_and_keeps_the_samples(caplog):
    policy = tiny.policy(vocabulary=VOCABULARY)
    sampler, ended, room = SharedSampler(policy, 64, 10**6), [], [3]
    expected = sample(sampler)

    def refuse(_, inputs):
        if len(inputs[0]) > room[0] and sum(ended):
            raise torch.OutOfMemoryError

    policy.model.model.norm.register_forward_pre_hook(refuse)
    requests = [Request(prompt, 6, seed) for seed, prompt in enumerate(PROMPTS)]
    found = sampler.sample(requests, SAMPLING, lambda tokens: tokens[-1] == tiny.EOS, ended.append)
    assert "3 responses at a time" in caplog.text
    assert [c.token_ids for group in found for c in group] == [c.token_ids for group in expected for c in group]
    assert sum(ended) == 30
    room[0] = 0
    with pytest.raises(StepwellError, match="single response"):
        sample(sampler)


@pytest.mark.parametrize("family", tiny.PLAIN_ONLY)
def test_other_architectures_fall_back_and_say_so(family, caplog):
    policy = tiny.policy(family, vocabulary=VOCABULARY)
    backend = choose_backend(policy)
    assert "plain ones" in caplog.text
    groups = scored_groups(policy)
    metrics = Learner(policy, backend.update_pass, Objective(temperature=0.6), micro_batch_tokens=99).update(
        samples_of(groups), 0.1
    )
    assert metrics["logprob_gap"] < 1e-4
    assert metrics["grad_norm"] > 0


def count_tokens_run(policy):
    counts = []
    policy.model.get_input_embeddings().register_forward_hook(lambda _, ids, __: counts.append(ids[0].numel()))
    return counts


def test_each_distinct_token_is_run_once():
    policy = tiny.policy(vocabulary=VOCABULARY)
    counts = count_tokens_run(policy)
    prompts = PROMPTS[:4]
    groups = sample(SharedSampler(policy, 64, 10**6), prompts)
    prompt_nodes = {prompt[:n] for prompt in prompts for n in range(1, len(prompt) + 1)}
    partials = {
        (i, c.token_ids[:n]) for i, group in enumerate(groups) for c in group for n in range(1, len(c.token_ids))
    }
    assert sum(counts) == len(prompt_nodes) + len(partials)


def test_update_runs_duplicates_once_and_unanimous_groups_never():
    policy = tiny.policy(vocabulary=VOCABULARY)
    mixed, unanimous, *_ = scored_groups(policy)
    twins = replace(mixed, rollouts=mixed.rollouts * 2, verdicts=mixed.verdicts * 2)
    counts = count_tokens_run(policy)
    learner = Learner(policy, TreePass(), Objective(), micro_batch_tokens=10_000)
    learner.backward(samples_of([mixed]))
    learner.backward(samples_of([twins, unanimous]))
    assert len(counts) == 2
    assert counts[0] == counts[1]


def test_samples_do_not_depend_on_batching():
    policy = tiny.policy(vocabulary=VOCABULARY)
    prompts = [(3,), (4, 5, 6), (3, 3)]  # No shared prefix.
    results = [sample(SharedSampler(policy, rows, 10**6), prompts, Sampling(max_new_tokens=80)) for rows in (1, 4, 99)]
    tokens = [[[c.token_ids for c in group] for group in result] for result in results]
    assert tokens[0] == tokens[1] == tokens[2]


def test_cache_grows_past_its_first_size():
    policy = tiny.policy()
    request = Request(PROMPTS[0], 2, seed=0)
    sampling = replace(SAMPLING, max_new_tokens=150)
    [[_, completion]] = SharedSampler(policy, 8, 10**6).sample([request], sampling, lambda _: False, lambda _: None)
    expected = plain_logprobs(policy, request.prompt, completion.token_ids)
    assert torch.allclose(torch.tensor(completion.logprobs), expected, atol=1e-3)


def test_merging_never_touches_the_weights():
    policy = tiny.policy(vocabulary=VOCABULARY)
    before = {name: weight.clone() for name, weight in policy.model.state_dict().items()}
    sample(SharedSampler(policy, 8, 10**6))
    assert all(torch.equal(weight, before[name]) for name, weight in policy.model.state_dict().items())


@pytest.mark.parametrize("lora_rank", [4, 0])
def test_bfloat16_trains_float32_weights(lora_rank):
    policy = tiny.policy(lora_rank=lora_rank, vocabulary=VOCABULARY, dtype="bfloat16")
    assert {weight.dtype for weight in policy.parameters.values()} == {torch.float32}
    assert fast_path_obstacle(SharedSampler(policy, 8, 10**6)) is None
    learner = Learner(
        policy, TreePass(), Objective(temperature=0.6), micro_batch_tokens=99, gradient_checkpointing=True
    )
    metrics = learner.update(samples_of(scored_groups(policy)), 1e-3)
    assert metrics["updates"] == 1
    assert metrics["logprob_gap"] < 0.05


def test_bfloat16_sampling_keeps_an_update_that_merging_would_round_away():
    policy = tiny.policy(dtype="bfloat16")
    attention = policy.model.model.layers[0].self_attn
    layer = attention.k_proj
    with torch.no_grad():
        layer.base_layer.weight.fill_(1)
        layer.lora_A["default"].weight.zero_()[0, 0] = 1
        layer.lora_B["default"].weight.fill_(2**-12)
    rows = torch.zeros(1, layer.in_features, dtype=torch.bfloat16)
    rows[0, :2] = torch.tensor([1, -1])
    with policy.for_sampling():
        assert (layer(rows) == layer.scaling["default"] * 2**-12).all()


def test_bfloat16_gradient_is_close_to_the_plain_one():
    policy = tiny.policy(vocabulary=VOCABULARY, dtype="bfloat16")
    samples = [Sample.of(prompt, (3, 1, 4)) for prompt in PROMPTS]
    gradients = []
    for path in (TreePass(), passes.PlainPass()):
        policy.model.zero_grad()
        path.run(policy, samples, 1.0, lambda _, logprobs: logprobs.sum().backward())
        gradients.append(torch.cat([weight.grad.flatten() for weight in policy.parameters.values()]))
    assert gradients[0].dtype == torch.float32
    assert (gradients[0] - gradients[1]).norm() < 0.1 * gradients[1].norm()


def test_two_policies_share_a_base_and_learn_apart():
    first = tiny.policy(vocabulary=VOCABULARY)
    second = Policy(add_adapter(first.owner, "second", 4, 8, seed=1), first.hardware)
    before = [sample(SharedSampler(policy, 64, 10**6)) for policy in (first, second)]
    learner = Learner(first, TreePass(), Objective(temperature=0.6), micro_batch_tokens=99)
    learner.update(samples_of(scored_groups(first)), 0.05)
    assert sample(SharedSampler(first, 64, 10**6)) != before[0]  # The sampler follows the weights.
    assert sample(SharedSampler(second, 64, 10**6)) == before[1]


def test_a_prompt_longer_than_the_budget_is_still_shared():
    samples = [Sample.of((1,) * 100, (first, 0, 0, 0, 0, 0)) for first in range(8)]
    assert list(map(len, TreePass().micro_batches(samples, 40))) == [4, 4]
    assert list(map(len, TreePass().micro_batches(samples, 1))) == [1] * 8


@pytest.mark.parametrize("seed", range(20))
def test_micro_batches_keep_every_sample_within_budget(seed):
    rng = random.Random(seed)
    samples = [Sample.of((1, rng.randrange(2)), tuple(rng.choices(range(3), k=rng.randint(1, 9)))) for _ in range(30)]
    batches = TreePass().micro_batches(samples, 20)
    assert sorted(id(s) for batch in batches for s in batch) == sorted(map(id, samples))
    assert all(len(tree.TokenTree([s.inputs for s in batch]).tokens) <= 20 for batch in batches)
