"""The pages, in a real browser."""

import shutil
from pathlib import Path

import pytest
import tiny
from playwright.sync_api import sync_playwright

import stepwell
from stepwell.reports.pages import comparison_page

HOSTILE = "</script></td><img src=x onerror='document.title=1'><b>{{ 7*7 }}"
BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
SUMS = [{"question": f"{n + 10}+20?", "answer": n % 4 + 1} for n in range(12)]


@pytest.fixture(scope="module")
def browser():
    if not BROWSER:
        pytest.skip("Chromium is not installed.")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=BROWSER)


@pytest.fixture
def visit(browser):
    """Opens a page, and checks that it drew every chart, fetched nothing and took no text for markup."""

    def open_page(path):
        page, trouble = browser.new_page(viewport={"width": 390, "height": 800}), []
        page.on("pageerror", trouble.append)
        page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
        page.on("request", lambda request: request.url == path.as_uri() or trouble.append(request.url))
        page.goto(path.as_uri())
        for chart in page.locator(".chart").all():
            chart.locator(".scatterlayer .trace").first.wait_for(state="attached")
        assert not trouble
        assert page.locator("img, b").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        return page

    return open_page


def headings(page):
    return "\n".join(page.locator("h2").all_inner_texts())


@pytest.fixture
def small(quick, tutored_model):
    return quick | {"model": tutored_model, "reward": None, "data": SUMS, "max_new_tokens": 3, "steps": 2}


def test_a_finished_run_leads_with_its_verdict_and_escapes_text(small, visit):
    hostile = [{"question": f"{HOSTILE} {n}", "answer": 1} for n in range(2)]
    small |= {"method": "ttc+goldilocks", "teacher_model": small["model"]}
    stepwell.train(**small, embedder="policy", targets=hostile, eval=hostile, reply_start=HOSTILE)
    page = visit(small["out"] / "report.html")
    assert page.locator("h1").inner_text() == "The run made no update, so the model is unchanged."
    for section in (
        "Accuracy against rollouts",
        "Response length",
        "by difficulty",
        "Teacher calibration",
        "retrieved tasks",
        "Still wrong",
    ):
        assert section in headings(page)
    assert page.locator("td", has_text=HOSTILE).count() >= 7


def test_a_run_in_progress_with_variants_and_a_torn_line(small, visit):
    phases = {"synthesizer_steps": 1, "synthesizer_prompt": "{question}~", "synthesizer_max_new_tokens": 28}
    stepwell.train(**small | {"method": "ttcs", "data": None}, targets=SUMS, guard="warn", **phases)
    (small["out"] / "summary.json").unlink()
    log = small["out"] / "metrics.jsonl"
    log.write_text(log.read_text()[:-9])
    page = visit(stepwell.report(small["out"]))
    assert page.locator("h1").inner_text() == "Unfinished: 1 of 2 steps."
    for section in ("The synthesizer", "guard's signals", "under their parents"):
        assert section in headings(page)


def test_tiers_and_a_comparison(small, visit, tmp_path):
    tests = [{"type": "assert", "input": "assert f() > 2", "label": "basic"}]
    small |= {"data": [{"question": f"{n}+1?", "tests": tests} for n in range(6)], "holdout": 2, "method": "tarot"}
    runs = [tmp_path / "a", tmp_path / "b"]
    for out, prompt in zip(runs, ["", "<b>x</b>"], strict=True):
        stepwell.train(**small | {"out": out}, system_prompt=prompt)
    assert "Pass rate by tier\nWeight by tier\nAllocation by tier" in headings(visit(runs[0] / "report.html"))
    page = visit(comparison_page(stepwell.compare(runs, across_prompts=True), tmp_path / "both.html"))
    assert "could be chance" in page.locator("h1").inner_text()
    assert page.locator(".legendtext").last.text_content() == "tarot system_prompt=<b>x</b>"


def test_a_released_run_has_a_report_and_no_other_file_is_overwritten(tmp_path):
    run = Path(__file__).parents[1] / "released/format-1"
    assert "Accuracy before" in stepwell.report(run, tmp_path / "old.html").read_text()
    mine = tiny.write_lines(tmp_path / "mine.html", SUMS)
    for arguments, message in [((run, mine), "no page of Stepwell's"), ((tmp_path,), "not a run folder")]:
        with pytest.raises(stepwell.InputError, match=message):
            stepwell.report(*arguments)
    assert tiny.lines(mine) == SUMS
