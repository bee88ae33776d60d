"""No command replaces a file that isn't its own, and a failed write gets a true message."""

import errno
import os
import shutil

import pytest
import tiny

import stepwell
from stepwell import InputError, StepwellError
from stepwell.core.atomic import writing
from stepwell.data.rows import write_new_rows
from stepwell.reports.card import Card
from stepwell.reports.pages import comparison_page
from stepwell.runs.folder import RunFolder


@pytest.fixture
def run(quick):
    stepwell.train(**quick | {"method": "uniform", "steps": 1, "holdout": 2})
    return quick["out"]


def test_of_two_exports_to_one_folder_one_is_whole_and_the_other_refused(run, tmp_path, monkeypatch):
    write = Card.write

    def export_meanwhile(card, folder):
        with pytest.raises(InputError, match="Another process is writing"):
            stepwell.export(run, tmp_path / "new/export")
        write(card, folder)

    monkeypatch.setattr(Card, "write", export_meanwhile)
    out = stepwell.export(run, tmp_path / "new/export")
    assert {"README.md", "model.safetensors", "tokenizer_config.json"} <= {path.name for path in out.iterdir()}
    assert list(out.parent.iterdir()) == [out]


def test_what_appears_at_the_destination_meanwhile_stays(run, tmp_path, monkeypatch):
    (out := tmp_path / "export").mkdir()
    monkeypatch.setattr(Card, "write", lambda *_: (out / "mine.jsonl").write_text("mine"))
    with pytest.raises(InputError, match="already exists"):
        stepwell.export(run, out)
    with pytest.raises(InputError, match="already exists"):
        write_new_rows(out / "mine.jsonl", [{}])
    assert [path.read_text() for path in out.iterdir()] == ["mine"]


def test_files_with_names_like_working_files_stay(run, tmp_path):
    names = [".a.csv.partial", ".a.csv.lock", ".export.partial/x", ".export.old.partial/x", "b.csv.unfinished"]
    names += ["run/answers.jsonl", "run/evaluations/full.jsonl", "run/evaluations/2024.jsonl"]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text('{"mine": 1}\n')
    backup = shutil.copytree(run / "checkpoints/step-00000001", run / "checkpoints/step-1.bak")
    stepwell.answer(run, question="1?", samples=1, out=tmp_path / "a.csv")
    with pytest.raises(InputError, match="no file of `stepwell answer`"):
        stepwell.answer(run, question="1?", out=tmp_path / "b.csv")
    stepwell.export(run, tmp_path / "export")
    stepwell.train(out=run, resume=True, steps=2)
    assert {(tmp_path / name).read_text() for name in names} == {'{"mine": 1}\n'}
    assert backup.exists()
    assert [path.stem for path in RunFolder(run).evaluations()] == ["00000000", "final"]


def test_a_page_replaces_only_one_of_its_kind(run, tmp_path):
    comparison = stepwell.compare([run])
    for _ in range(2):
        report = stepwell.report(run, tmp_path / "report.html")
        compared = comparison_page(comparison, tmp_path / "compared.html")
    for attempt, message in [
        (lambda: comparison_page(comparison, report), "not a comparison"),
        (lambda: stepwell.report(run, compared), "not a report"),
        (lambda: comparison_page(comparison, run / "report.html"), "belongs to the run"),
        (lambda: stepwell.report(run, run / "adapter/page.html"), "belongs to the run"),
    ]:
        with pytest.raises(InputError, match=message):
            attempt()


def test_long_names_work_up_to_the_limit_of_the_file_system(run, tmp_path):
    for write, suffix in [
        (lambda out: stepwell.export(run, out), ""),
        (lambda out: stepwell.report(run, out), ".html"),
        (lambda out: stepwell.answer(run, question="1?", samples=1, out=out), ".csv"),
    ]:
        write(out := tmp_path / ("x" * 250 + suffix))
        assert out.exists()
        with pytest.raises(StepwellError, match="name too long") as refusal:
            write(tmp_path / ("x" * 300 + suffix))
        assert "space" not in str(refusal.value).rpartition("xxx")[2]


@pytest.mark.parametrize(("code", "advised"), [(errno.ENOSPC, True), (errno.EDQUOT, True), (errno.EACCES, False)])
def test_only_a_full_disk_is_told_to_free_space(tmp_path, code, advised):
    with pytest.raises(StepwellError, match=os.strerror(code)) as failure, writing(tmp_path):
        raise OSError(code, os.strerror(code))
    assert ("Free some space" in str(failure.value), "--resume" in str(failure.value)) == (advised, False)


def test_a_name_that_is_not_utf8_is_refused(quick, tmp_path):
    data = tiny.write_lines(tmp_path / os.fsdecode(b"caf\xe9.jsonl"), [{"question": "1?"}])
    with pytest.raises(InputError, match=r"--data .* is not UTF-8.*Rename"):
        stepwell.train(**quick | {"data": data})
    assert not quick["out"].exists()
