"""The pages, in a real browser."""

import random
import re
import shutil
from pathlib import Path

import pytest
import tiny
from playwright.sync_api import expect, sync_playwright

import stepwell
from stepwell.reports.pages import comparison_page
from stepwell.runs.folder import RunFolder

HOSTILE = "</script></td><img src=x onerror='document.title=1'><b>{{ 7*7 }}"
BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
SUMS = [{"question": f"{n + 10}+20?", "answer": n % 4 + 1} for n in range(12)]
PART = {"accuracy": 0.5, "interval": [0.1, 0.9], "questions": 2}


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
        page, trouble = browser.new_page(), []
        page.on("pageerror", trouble.append)
        page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
        page.on("request", lambda request: request.url == path.as_uri() or trouble.append(request.url))
        page.goto(path.as_uri())
        expect(page.get_by_text("needs JavaScript")).to_have_count(0)
        assert page.locator("img, b").count() == 0
        for width in (1280, 390):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert all(chart.bounding_box()["width"] > 300 for chart in page.locator(".chart svg").all())
        assert not trouble
        return page

    return open_page


def headings(page):
    return "\n".join(page.locator("h2, h3").all_inner_texts())


@pytest.fixture
def small(quick, tutored_model):
    return quick | {"model": tutored_model, "reward": None, "data": SUMS, "max_new_tokens": 3, "steps": 3}


def test_a_finished_run_leads_with_its_verdict_and_escapes_text(small, visit):
    hostile = [{"question": f"{HOSTILE} {n}", "answer": 1} for n in range(2)]
    small |= {"method": "ttc+goldilocks", "teacher_model": small["model"]}
    small |= {"prompts_per_step": 8, "group_size": 2, "eval_every": 2}
    stepwell.train(**small, embedder="policy", targets=hostile, eval=hostile, reply_start=HOSTILE)
    page = visit(small["out"] / "report.html")
    assert page.locator("h1").inner_text() == "The run made no update, so the model is unchanged."
    for section in ("Accuracy against rollouts", "Response length", "Teacher calibration", "retrieved tasks"):
        assert section in headings(page)
    assert page.locator("td", has_text=HOSTILE).count() >= 2
    first = page.locator(".entry").first
    assert "Held out: still wrong" in first.inner_text()
    assert f"<turn>u:{HOSTILE} 0<end><turn>a:{HOSTILE}" in first.inner_text()


def test_it_shows_what_was_imitated_and_sampled_and_finds_a_reply(small, visit):
    stepwell.train(**small | {"method": "imitate", "imitation_epochs": 1, "holdout": 4, "validation": 0})
    imitated, sampled = (tiny.lines(small["out"] / f"{name}.jsonl") for name in ("imitated", "rollouts"))
    page = visit(small["out"] / "report.html")
    assert f"known reply {len(imitated)} times and sampled {len(sampled)} groups" in page.inner_text("body")
    assert "imitated, step 1: 8" in page.locator(".bars title").all_text_contents()
    assert page.locator(".dots circle").count() == len(imitated) + len(sampled)
    assert "Accuracy against" not in headings(page)  # Two evaluations make no curve.

    group = sampled[-1]
    page.fill("#search", f"{group['question']} {group['reasons'][0]}".upper())
    page.fill("#step", str(group["step"]))
    page.select_option("#outcome", page.locator(".entry summary p").first.inner_text().partition(" · ")[0])
    [entry] = page.locator(".entry").all()
    assert all(text in entry.inner_text() for text in (group["full_prompt"], *group["reasons"]))
    page.fill("#search", "nowhere to be found")
    assert page.inner_text("#found").startswith("0 of ")


def test_a_long_run_with_levels_sources_and_transcripts_stays_small(small, visit):
    summary = stepwell.train(**small | {"method": "uniform", "holdout": 4, "steps": 1, "validation": 0})
    summary["prompt_gain"] = {"accuracy": -0.1, "interval": [-0.2, 0.0], "questions": 4}
    summary["after"]["levels"] = dict.fromkeys(("10", "2"), PART)
    RunFolder(small["out"]).save_summary(summary)
    config = small["out"] / "config.toml"
    config.write_text(re.sub(r"(?s)\ndata = \[.*?\]", '\ndata = ["a.csv", "b.csv"]', config.read_text()))
    call = {"function": {"name": "add", "arguments": {"a": HOSTILE}}}
    turns = [{"role": "assistant", "content": "", "tool_calls": [call]}, {"role": "tool", "content": "9"}]
    rng, words = random.Random(0), Path(__file__).read_text().split()

    def group(number):
        texts = [" ".join(rng.choices(words, k=40)) for _ in range(8)]
        row = {"step": number // 8 + 1, "id": f"{number % 2 + 1}:{number}", "level": number // 1000}
        row |= {"question": texts[0], "responses": texts, "rewards": [number % 2, *[0] * 7]}
        return row | {"transcripts": [{"opening": "Go.", "messages": turns, "reward": None}] * 8}

    tiny.write_lines(small["out"] / "rollouts.jsonl", map(group, range(2400)))
    path = stepwell.report(small["out"])
    assert path.stat().st_size < 2_000_000
    page = visit(path)
    assert "Levels practised\nSources practised" in headings(page)
    assert page.locator("td:first-child").all_inner_texts()[:2] == ["2", "10"]
    assert [gain.inner_text().split()[0] for gain in page.locator(".gain").all()] == ["The", "Training"]
    assert "of 2404 entries, evenly spaced" in page.inner_text("body")
    page.select_option("#outcome", "Training: too hard")
    assert (
        f'environment: Go.\nassistant: add({{"a": "{HOSTILE}"}})\ntool: 9' in page.locator(".entry").first.inner_text()
    )
    page.click("#more")
    assert page.locator(".entry").count() == 40


def test_a_run_in_progress_with_variants_and_a_torn_line(small, visit):
    small |= {"steps": 4, "guard_every": 1}
    phases = {"synthesizer_steps": 3, "synthesizer_prompt": "{question}~", "synthesizer_max_new_tokens": 28}
    stepwell.train(**small | {"method": "ttcs", "data": None}, targets=SUMS, guard="warn", **phases)
    (small["out"] / "summary.json").unlink()
    log = small["out"] / "metrics.jsonl"
    log.write_text(log.read_text()[:-9])
    page = visit(stepwell.report(small["out"]))
    assert page.locator("h1").inner_text() == "Unfinished: 3 of 4 steps."
    for section in ("The synthesizer", "guard's signals", "under their parents"):
        assert section in headings(page)


def test_tiers_and_a_comparison(small, visit, tmp_path):
    tests = [{"type": "assert", "input": "assert f() > 2", "label": "basic"}]
    small |= {"data": [{"question": f"{n}+1?", "tests": tests} for n in range(6)], "holdout": 2, "method": "tarot"}
    runs = [tmp_path / "a", tmp_path / "b"]
    for out, prompt in zip(runs, ["", "<b>x</b>"], strict=True):
        stepwell.train(**small | {"out": out}, system_prompt=prompt, eval_every=2)
    assert "Pass rate by tier\nWeight by tier\nAllocation by tier" in headings(visit(runs[0] / "report.html"))
    page = visit(comparison_page(stepwell.compare(runs, across_prompts=True), tmp_path / "both.html"))
    assert "could be chance" in page.locator("h1").inner_text()
    assert page.locator(".legend span").last.text_content() == "tarot system_prompt=<b>x</b>"


def test_a_released_run_has_a_report_and_no_other_file_is_overwritten(tmp_path):
    run = Path(__file__).parents[1] / "released/format-1"
    assert "Accuracy before" in stepwell.report(run, tmp_path / "old.html").read_text()
    mine = tiny.write_lines(tmp_path / "mine.html", SUMS)
    for arguments, message in [((run, mine), "no page of Stepwell's"), ((tmp_path,), "not a run folder")]:
        with pytest.raises(stepwell.InputError, match=message):
            stepwell.report(*arguments)
    assert tiny.lines(mine) == SUMS
