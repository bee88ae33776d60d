"""The replies that a report's browser searches."""

import base64
import gzip
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from stepwell.core import Row
from stepwell.core.terminal import printable
from stepwell.reports.examples import Pair, by_outcome, shortened
from stepwell.reports.practice import practised
from stepwell.runs.folder import RunFolder

HELD_OUT_BYTES, TRAINING_BYTES = 1_200_000, 2_400_000
"""Before packing, which leaves about a quarter."""
LONGEST_TEXT = 6000


@dataclass(frozen=True)
class Replies:
    packed: str
    """The entries as JSON, gzipped, in base 64."""
    shown: int
    total: int


def replies_of(run: RunFolder) -> Replies:
    pairs = (_held_out(pair, name) for name, own in by_outcome(run).items() for pair in own)
    held_out, questions = _thinned(pairs, HELD_OUT_BYTES)
    training, visits = _thinned((_training(row, way) for row, way in practised(run)), TRAINING_BYTES)
    entries = held_out + training
    packed = gzip.compress(f"[{','.join(entries)}]".encode(), compresslevel=6, mtime=0)
    return Replies(base64.b64encode(packed).decode(), len(entries), questions + visits)


def _thinned(entries: Iterable[Row], room: int) -> tuple[list[str], int]:
    """Every entry as JSON, or every second, fourth and so on until they fit, and how many there were."""
    kept: list[str] = []
    stride, size, count = 1, 0, 0
    for count, entry in enumerate(entries, 1):
        if (count - 1) % stride:
            continue
        kept.append(json.dumps(_fit_to_show(entry), ensure_ascii=False))
        size += len(kept[-1].encode())
        if size > room and len(kept) > 1:
            kept, stride = kept[::2], 2 * stride
            size = sum(len(text.encode()) for text in kept)
    return kept, count


def _fit_to_show(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _fit_to_show(item) for name, item in value.items() if item is not None}
    if isinstance(value, list):
        return list(map(_fit_to_show, value))
    return printable(shortened(value, LONGEST_TEXT)) if isinstance(value, str) else value


def _held_out(pair: Pair, outcome: str) -> Row:
    old, new = map(vars, pair)
    return {
        **_problem(new, "Held out", outcome.lower()),
        "answer": new["answer"],
        "earlier_prompt": None if old["full_prompt"] in ("", new["full_prompt"]) else old["full_prompt"],
        "replies": [*_replies(old, "Before training"), *_replies(new, "After training")],
    }


def _training(row: Row, way: str) -> Row:
    if "responses" in row:
        replies = _replies(row, "Reply")
    else:
        replies = [{"title": "Imitated", "text": row.get("reply"), "turns": _turns(row)}]
    return {**_problem(row, "Training", way), "step": row["step"], "replies": replies}


def _problem(row: Mapping[str, Any], part: str, outcome: str) -> Row:
    named = {name: row.get(name) for name in ("id", "question", "level")}
    return {"part": part, "outcome": outcome, "prompt": row.get("full_prompt"), **named}


def _replies(row: Mapping[str, Any], title: str) -> list[Row]:
    """Older logs lack some of the lists."""

    def entry(name: str, place: int) -> Any:
        return row[name][place] if row.get(name) else None

    return [
        {
            "title": f"{title} {place + 1}" if len(row["responses"]) > 1 else title,
            "text": text,
            "reward": "unscorable" if row["rewards"][place] is None else f"reward {row['rewards'][place]:.3g}",
            "reason": entry("reasons", place),
            "cut_off": entry("finish", place) == "length",
            "turns": _turns(entry("transcripts", place) or {}),
        }
        for place, text in enumerate(row["responses"])
    ]


def _turns(transcript: Mapping[str, Any]) -> list[Row]:
    turns = [{"role": "environment", "text": transcript["opening"]}] if transcript.get("opening") else []
    for message in transcript.get("messages", ()):
        calls = [call["function"] for call in message.get("tool_calls") or ()]
        written = [f"{call['name']}({json.dumps(call['arguments'], ensure_ascii=False)})" for call in calls]
        turns.append({"role": message["role"], "text": "\n".join(filter(None, [message.get("content"), *written]))})
    return turns
