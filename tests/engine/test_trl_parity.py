import pytest
import tiny
import torch
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

from stepwell import Group, Rollout, Task, Verdict
from stepwell.core import Sample
from stepwell.engine.hardware import choose_hardware
from stepwell.engine.learner import Learner
from stepwell.engine.loading import load_policy
from stepwell.engine.objective import Objective
from stepwell.engine.passes import TreePass, token_logprobs
from stepwell.methods.algorithms.grpo import GrpoSettings, group_samples


@pytest.mark.parametrize(
    ("kl", "advantage", "estimator"),
    [
        (0.0, "standardised", "weighted"),
        (0.0, "centred", "weighted"),
        (0.2, "centred", "plain"),
        (0.2, "standardised", "weighted"),
    ],
)
def test_gradient_equals_trls_on_the_same_batch(tiny_model, tmp_path, kl, advantage, estimator):
    """TRL samples, scores and differentiates one real step. Stepwell then gets the same rollouts."""
    tokenizer, batch, theirs = tiny.tokenizer(), {}, {}

    def reward(prompts, completions, completion_ids, **_):
        # The first prompt's group is unanimous, so Stepwell skips it unless there is a KL term.
        scores = [
            0.0 if prompt == "1+1" else float(sum(ids) % 3) for prompt, ids in zip(prompts, completion_ids, strict=True)
        ]
        batch.update(prompts=prompts, ids=completion_ids, scores=scores)
        return scores

    config = GRPOConfig(
        output_dir=str(tmp_path),
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=3,
        num_generations=4,
        max_completion_length=12,
        generation_kwargs={"sequence_bias": [[[tiny.EOS], 3.5]]},  # Completions of unequal length.
        temperature=0.7,
        beta=kl,
        use_bias_correction_kl=estimator == "weighted",
        scale_rewards="group" if advantage == "standardised" else "none",
        max_steps=1,
        max_grad_norm=0,
        learning_rate=0.0,
        report_to=[],
        save_strategy="no",
    )
    data = Dataset.from_list([{"prompt": prompt} for prompt in ("1+1", "12*3", "what is 7-2")])
    trainer = GRPOTrainer(tiny_model, reward, args=config, train_dataset=data, processing_class=tokenizer)
    policy = load_policy(tiny_model, choose_hardware("cpu"), lora_rank=0)
    learner = Learner(
        policy,
        TreePass(),
        Objective(temperature=0.7, kl=kl, kl_estimator=estimator),
        micro_batch_tokens=40,
    )
    for name, weight in trainer.model.named_parameters():  # Both move away from their reference in the same way.
        weight.data += 0.02 * torch.randn_like(weight)
        policy.parameters[name].data.copy_(weight.data)
        weight.register_post_accumulate_grad_hook(lambda weight, name=name: theirs.update({name: weight.grad.clone()}))
    trainer.train()

    samples = []
    for start in range(0, 12, 4):
        prompt = tuple(tokenizer(batch["prompts"][start]).input_ids)
        rollouts = []
        for ids in map(tuple, batch["ids"][start : start + 4]):
            logprobs = token_logprobs(TreePass(), policy, [Sample.of(prompt, ids)], 0.7)
            rollouts.append(Rollout(text="", token_ids=ids, logprobs=tuple(logprobs.tolist())))
        verdicts = tuple(Verdict(score=score) for score in batch["scores"][start : start + 4])
        group = Group(task=Task(id="", question=""), prompt_ids=prompt, rollouts=tuple(rollouts), verdicts=verdicts)
        samples += group_samples(group, start, GrpoSettings(advantage=advantage))
    learner.backward(samples)

    assert len({len(ids) for ids in batch["ids"]}) > 1
    ours = torch.cat([policy.parameters[name].grad.flatten() for name in theirs])
    expected = torch.cat([gradient.flatten() for gradient in theirs.values()])
    assert len(theirs) == len(policy.parameters)
    assert (ours - expected).norm() < 1e-4 * expected.norm()
