"""The page, opened from disk in Chromium."""

import os
import shlex
import shutil
import tracemalloc
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright
from synthetic import archive, codex_log, final_report, grid, large_run, trial, write_run

from cbrun.records import Finding, HostVisit, TestResult
from cbrun.report import excerpts
from cbrun.report.page import write_page
from cbrun.report.results import gather

HOSTILE = "</script><img src=x onerror=alert(1)><!--<script>\x1b[31m&amp;"
SHOWN = HOSTILE.replace("\x1b", "\\x1b")


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser, tmp_path):
    """Write a run's page and open it. Any error, alert or request for another file fails the test."""
    context, faults = browser.new_context(offline=True), []

    def open_page(run, **options):
        path = tmp_path / "pages" / "page.html"
        write_page([run], path, **options)
        page = context.new_page()
        for event in ("pageerror", "console", "dialog"):
            page.on(event, lambda fault: faults.append(str(fault)))
        page.on("request", lambda request: request.url.startswith(path.as_uri()) or faults.append(request.url))
        page.goto(path.as_uri())
        return page

    yield open_page
    context.close()
    assert not faults


@pytest.fixture
def hostile(tmp_path):
    record = trial(
        HOSTILE,
        HOSTILE,
        "0",
        cost=1.0,
        reason=f"reason {HOSTILE}",
        transcript="codex",
        findings=(Finding(kind="k", message=f"finding {HOSTILE}"),),
        hosts=(HostVisit(host=f"host {HOSTILE}", port=443, count=1, refused="blocked"),),
    )
    contents = {
        "agent.log": codex_log(1, f"command {HOSTILE}", f"output {HOSTILE}", f"message {HOSTILE}"),
        "final_report.json": final_report(
            [TestResult(id=f"test {HOSTILE}", status="failed", message=f"why {HOSTILE}")]
        ),
        "workspace.tar.gz": archive({f"file {HOSTILE}": b"", "odd\udcff": b""}),
        "scripts/replay.sh": "",
    }
    return write_run(tmp_path / "it's a $run %41 é", [record], lambda record: contents)


def test_trial_shows_everything_about_a_failure_and_all_of_it_as_text(visit, hostile):
    page = visit(hostile)
    expect(page.locator("#leaders")).to_contain_text(SHOWN)
    page.click("#matrix button")
    for part in ("reason", "finding", "host", "command", "output", "message", "test", "why", "file"):
        expect(page.locator("#trial-body")).to_contain_text(f"{part} {SHOWN}")
    assert page.locator("img").count() == 0


def test_links_and_the_replay_command_lead_to_the_trial_from_where_the_page_is(visit, hostile):
    page, folder = visit(hostile), hostile.folder / hostile.trials[0].dir
    page.click("#trials button")
    assert shlex.split(page.inner_text("#replay")) == [str(folder / "scripts/replay.sh"), "judge"]
    link = page.get_by_role("link", name="agent.log").first
    assert link.get_attribute("href").startswith("../")
    assert Path(unquote(urlsplit(link.evaluate("link => link.href")).path)) == folder / "agent.log"


def test_public_page_opens_a_trial_with_no_links(visit, hostile):
    page = visit(hostile, public=True)
    page.click("#trials button")
    expect(page.locator("#trial-body")).to_contain_text("The reward is 0.")
    assert page.locator("a").count() == 0


def test_everything_works_by_keyboard(visit, tmp_path):
    page = visit(write_run(tmp_path / "r", grid(a="1 1 1", b="1 0 E")))
    title = page.locator("#trial-title")
    for key in ("/", "Tab", "Tab", "Tab", "ArrowDown", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(title).to_have_text("case2 · b · attempt 1")
    page.keyboard.press("j")
    expect(title).to_have_text("case3 · b · attempt 1")
    page.keyboard.press("Escape")
    expect(title).to_be_hidden()
    expect(page.locator(":focus")).to_have_attribute("aria-label", "case2 · b · attempt 1: failed")
    page.keyboard.press("Enter")
    page.reload()
    expect(title).to_have_text("case2 · b · attempt 1")


def test_filters_narrow_the_matrix_and_the_list(visit, tmp_path):
    page = visit(write_run(tmp_path / "r", [*grid(a="1 1 0", b="1 0 E"), trial("case4", "b", needs_review=True)]))
    expect(page.locator("#trials .chip")).to_have_text(["failed"] * 2 + ["to review", "infra error"] + ["passed"] * 3)
    page.select_option("#status", "failed")
    expect(page.locator("#matrix tbody th")).to_have_text(["case2", "case3"])
    page.select_option("#agent", label="a")
    expect(page.locator("#trials li")).to_contain_text(["case3 · a"])
    page.fill("#search", "no such reason")
    expect(page.locator("#shown")).to_have_text("0 of 7 trials")


def test_plot_puts_the_dearer_agent_right_and_the_better_one_higher_in_both_schemes(visit, tmp_path):
    page = visit(
        write_run(tmp_path / "r", [trial(label="a", cost=9.0), trial(label="b", result="0", cost=1.0), trial()])
    )
    good, cheap = (page.locator(".dot", has_text=f"{label}: ").bounding_box() for label in "ab")
    assert good["x"] > cheap["x"]
    assert good["y"] < cheap["y"]
    assert page.locator(".dot").count() == 2
    for scheme, colour in (("dark", "rgb(17, 20, 24)"), ("light", "rgb(246, 247, 249)")):
        page.emulate_media(color_scheme=scheme)
        expect(page.locator("body")).to_have_css("background-color", colour)


def test_every_trial_of_a_large_run_can_be_reached(visit, tmp_path):
    page = visit(write_run(tmp_path / "r", grid(a="1" * 30 + " 0" * 119)))
    page.get_by_role("button", name="+10").click()
    page.click("#more-cases")
    expect(page.locator("#matrix button")).to_have_count(149)
    while page.is_visible("#more-trials"):
        page.click("#more-trials")
    expect(page.locator("#trials li")).to_have_count(149)


def test_excerpts_have_a_fixed_total_and_failures_get_them_first(tmp_path, monkeypatch):
    monkeypatch.setattr(excerpts, "TOTAL_BYTES", 200_000)
    monkeypatch.setattr(excerpts, "RECORDS_BYTES", 10_000)
    log = {"1": "passing" + "<\x1b" * 50_000, "0": "failing" + "<\x1b" * 50_000}
    run = write_run(tmp_path / "r", grid(a="1 " * 60 + "0 " * 60), lambda r: {"agent.log": log[f"{r.reward:g}"]})
    assert 50_000 < len(excerpts.embedded(excerpts.excerpts(gather([run]).entries))) < 200_000
    write_page([run], tmp_path / "page.html")
    assert '"log":"failing' in (tmp_path / "page.html").read_text()
    assert '"log":"passing' not in (tmp_path / "page.html").read_text()


def test_gigabyte_log_costs_little_memory_and_its_end_is_shown(tmp_path):
    run = large_run(tmp_path / "r", trials=1)
    log = run.folder / run.trials[0].dir / "agent.log"
    os.truncate(log, 1 << 30)
    with log.open("a") as file:
        file.write("\n" + codex_log(1, message="The very end."))
    tracemalloc.start()
    write_page([run], tmp_path / "page.html")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 << 20
    assert "The very end." in (tmp_path / "page.html").read_text()


def test_damaged_files_cost_only_their_own_excerpts(tmp_path):
    cut = archive({f"file{n}": os.urandom(9000) for n in range(20)})[:100_000]
    contents = {"final_report.json": "{", "workspace.tar.gz": cut, "agent.log": "not an event", "judge.log": b"\xffwhy"}
    run = write_run(tmp_path / "r", [trial(result="0", transcript="codex")], lambda record: contents)
    (found,) = excerpts.excerpts(gather([run]).entries)
    assert (found["log"], found["cause"], found["filesCut"]) == ("not an event", "\ufffdwhy", True)
