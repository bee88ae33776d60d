import pytest
import tiny

from stepwell import InputError
from stepwell.data.reading import read_sources, read_tasks
from stepwell.data.settings import DataSettings


def test_the_first_questions_are_read_as_in_the_whole_file():
    rows = [{"text": f"Review {n}", "label": "good" if n < 10 else "bad"} for n in range(20)]
    [reading] = read_sources([{"label": "good"}, *rows], DataSettings(limit=2))
    assert reading.tasks == read_tasks([{"label": "good"}, *rows], DataSettings())[:2]
    assert (reading.tasks[0].labels, reading.report.kinds, len(reading.entries)) == (("bad", "good"), {"label": 2}, 3)


def test_each_source_has_the_limit_or_its_own(tmp_path):
    file = tiny.write_lines(tmp_path / "rows.jsonl", [{"question": f"{n}?", "answer": n} for n in range(5)])
    sources = [file, f"{file}?limit=9", "builtin:arithmetic", "builtin:arithmetic?limit=1"]
    assert [len(reading.tasks) for reading in read_sources(sources, DataSettings(limit=3))] == [3, 5, 3, 1]
    with pytest.raises(InputError, match="--limit can't be '0'"):
        read_tasks("builtin:arithmetic?limit=0", DataSettings())
