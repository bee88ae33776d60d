"""Copies of the parts' state, which later steps can't change."""

import copy
from typing import Any

import torch

LARGE_TENSOR = 2**16


def copied(value: Any) -> Any:
    """Large matrices are a policy's weights or moments, which change only with the engines' version."""
    if isinstance(value, torch.Tensor):
        return value if value.ndim > 1 and value.numel() > LARGE_TENSOR else value.detach().clone()
    if type(value) is dict:
        return {key: copied(own) for key, own in value.items()}
    return type(value)(map(copied, value)) if type(value) in (list, tuple) else copy.deepcopy(value)
