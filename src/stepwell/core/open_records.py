"""Records whose keys are open, since each method adds its own. They are saved as they stand."""

from typing import Any

Metrics = dict[str, Any]
"""A line of metrics.jsonl, or some of it."""
Summary = dict[str, Any]
"""summary.json, or some of it."""
State = dict[str, Any]
"""A part's share of a checkpoint: tensors and plain Python values."""
Row = dict[str, Any]
Tables = dict[str, list[Row]]
"""Rows to keep in the run folder, each list as NAME.jsonl."""
