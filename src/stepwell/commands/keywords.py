"""The keywords of `train` and `probe`, for editors and type checkers. None leaves a setting at its default.

Don't edit this file. It is made by `python -m stepwell.commands.cli.reference`.
"""

# ruff: noqa: E501
# fmt: off
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypedDict

PathText = str | PathLike[str]


class TrainKeywords(TypedDict, total=False):
    advantage: Literal["standardised", "centred"] | None
    answer_column: str | None
    answer_format: Literal["any", "marked", "boxed"] | None
    candidates: int | None
    capability_power: float | None
    chat: bool | None
    chat_template_args: Mapping[str, Any] | str | None
    check_variants: bool | None
    check_working: bool | None
    choice_answers: Literal["letter", "index0", "index1", "text"] | None
    choices_column: str | None
    clip_dual: float | None
    clip_high: float | None
    clip_low: float | None
    cluster_penalty: float | None
    code_memory_mb: int | None
    code_reward: Literal["fraction", "all"] | None
    code_seconds: float | None
    consistency_votes: int | None
    copied_votes: bool | None
    coverage: bool | None
    cuda_graphs: bool | None
    curriculum_size: int | None
    database: PathText | None
    decimal: Literal["point", "comma"] | None
    decode_burst: int | None
    decode_rows: int | None
    decontaminate: bool | None
    deduplicate: bool | None
    device: str | None
    discount_constants: bool | None
    distill_from: PathText | None
    distill_key_env: str | None
    distill_labels: int | None
    distill_url: str | None
    dtype: Literal["float32", "bfloat16"] | None
    embedder: PathText | None
    encoding: str | None
    environment: Any
    episodes_at_once: int | None
    epsilon: float | None
    eval: Any
    eval_every: int | None
    eval_max_new_tokens: int | None
    eval_samples: int | None
    eval_temperature: float | None
    eval_top_k: int | None
    eval_top_p: float | None
    fast_paths: bool | None
    final_votes: int | None
    format_reward: float | None
    frontier: float | None
    gradient_checkpointing: bool | None
    group_size: int | None
    guard: Literal["stop", "warn", "off"] | None
    guard_every: int | None
    guard_questions: int | None
    holdout: int | None
    id_column: str | None
    imitated_kinds: PathText | Sequence[PathText] | None
    imitation_epochs: float | None
    imitation_lr: float | None
    instruction: str | None
    judge: str | None
    judge_key_env: str | None
    judge_retries: int | None
    judge_seconds: float | None
    judge_url: str | None
    kind: Literal["math", "label", "json", "call", "judged", "text", "multilabel", "sql"] | None
    kl: float | None
    kl_estimator: Literal["weighted", "plain"] | None
    learn_start: bool | None
    limit: int | None
    load_in_4bit: bool | None
    lora_alpha: float | None
    lora_rank: int | None
    lr: float | None
    lr_schedule: Literal["constant", "linear", "cosine"] | None
    math_seconds: float | None
    max_grad_norm: float | None
    max_new_tokens: int | None
    max_prompt_tokens: int | None
    max_turns: int | None
    measure: Any
    mending: bool | None
    method: Any
    micro_batch_tokens: int | None
    min_share: float | None
    min_votes: int | None
    mini_batches: int | None
    minutes: float | None
    out: PathText | None
    overlap: bool | None
    patience: int | None
    per_target: bool | None
    phase_reset: bool | None
    pool_size: int | None
    probe_tasks: int | None
    prompt_date: str | None
    prompts_per_step: int | None
    question_column: str | None
    race: bool | None
    real_share: float | None
    reference_penalty: float | None
    refill_budget: int | None
    regularization: float | None
    rehearsal: bool | None
    repeats: bool | None
    replay_size: int | None
    reply_start: str | None
    reselect_every: int | None
    rest_steps: int | None
    reward: Any
    reward_weights: Sequence[float] | str | None
    sampler: Literal["auto", "own", "vllm"] | None
    save_every: int | None
    seed: int | None
    selector: Literal["sift", "nearest", "random"] | None
    shard: bool | None
    short_first: bool | None
    solution_column: str | None
    solver_steps: int | None
    sql_seconds: float | None
    start_prompt: PathText | Sequence[PathText] | None
    steps: int | None
    stop: PathText | Sequence[PathText] | None
    swap_values: bool | None
    switch_step: int | None
    synthesizer_box: bool | None
    synthesizer_examples: PathText | Sequence[PathText] | None
    synthesizer_group_size: int | None
    synthesizer_key_env: str | None
    synthesizer_lr: float | None
    synthesizer_max_new_tokens: int | None
    synthesizer_model: PathText | None
    synthesizer_prompt: str | None
    synthesizer_questions: int | None
    synthesizer_reward: Literal["paper", "code"] | None
    synthesizer_steps: int | None
    synthesizer_temperature: float | None
    synthesizer_url: str | None
    system_prompt: str | None
    targets: Any
    teacher: Literal["embedding", "lm"] | None
    teacher_epochs: int | None
    teacher_every: int | None
    teacher_lr: float | None
    teacher_model: PathText | None
    teacher_waits: bool | None
    temperature: float | None
    tests_column: str | None
    thinking: bool | None
    tier_allocation: Sequence[float] | str | None
    tier_order: Sequence[str] | str | None
    tier_policy: Literal["adaptive", "forward-uniform", "forward-bi", "forward-ce", "reversed-ce", "basic-only", "complex-only", "edge-only", "average", "pass-all", "custom"] | None
    tier_switches: Sequence[float] | str | None
    tier_weights: Sequence[float] | str | None
    tokenizer: Any
    tool: Any
    tool_output: int | None
    tool_seconds: float | None
    top_k: int | None
    top_p: float | None
    track: PathText | Sequence[PathText] | None
    truncated: Literal["grade", "zero", "mask"] | None
    unconfined_code: bool | None
    usual_instruction: bool | None
    validation: int | None
    variants: Literal["edited", "written"] | None
    vllm_args: Mapping[str, Any] | str | None
    vllm_key_env: str | None
    vllm_url: str | None
    votes: int | None
    warmup_steps: int | None
    weight_decay: float | None
    # TRL's names
    beta: float | None
    chat_template_kwargs: Mapping[str, Any] | str | None
    environment_factory: Any
    epsilon_high: float | None
    eval_dataset: Any
    eval_steps: int | None
    learning_rate: float | None
    lora_r: int | None
    lr_scheduler_type: Literal["constant", "linear", "cosine"] | None
    max_completion_length: int | None
    max_steps: int | None
    max_tool_calling_iterations: int | None
    model_name_or_path: Any
    num_generations: int | None
    num_generations_eval: int | None
    output_dir: PathText | None
    processing_class: Any
    reward_funcs: Any
    save_steps: int | None
    train_dataset: Any
    tools: Any
