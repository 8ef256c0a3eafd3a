import os
import re
from pathlib import Path

import pytest

from builders import chrome_file, event, nsys_file, steps_file
from support import error, invoke

HOSTILE = '</td><script>document.title="pwned"</script><img src=//example.invalid/x>`"'


@pytest.fixture(scope="module")
def browser(chromium):
    from playwright.sync_api import sync_playwright  # which a GPU machine may lack

    with sync_playwright() as playwright:
        flags = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


def opened(browser, *arguments, **options):
    invoke("report", *arguments, "-o", "r.html", "--force")
    page = browser.new_page(viewport={"width": 1280, "height": 800}, offline=True, **options)
    troubles = []
    page.on("request", lambda request: request.url.startswith("file:") or troubles.append(request))
    page.on("console", troubles.append)
    page.on("pageerror", troubles.append)
    page.goto(Path("r.html").absolute().as_uri())
    assert troubles == []
    return page


def test_it_shows_the_terminals_figures_with_charts_and_the_diff(browser):
    before, after = steps_file([100, 101, 99], "a.json"), steps_file([100, 101, 99], loading=50)
    page = opened(browser, after, "--baseline", before)
    shown = page.inner_text("body")
    for command in (["analyze", after], ["diff", before, after]):
        assert invoke(*command, env={"COLUMNS": "400"}).stdout.splitlines()[1] in shown
    assert page.locator("#steps .bar").count() == 3
    assert page.locator("#timeline .compute").count() == page.locator("#modules .rank").count() == 1
    assert page.evaluate("document.documentElement.scrollWidth") <= 1280


def test_tables_sort_by_value_and_filter(browser):
    lengths = [5, 2000, 30, 400_000, 1, 2, 3, 4, 6, 7]
    page = opened(
        browser,
        chrome_file([event(f"k{n}", 10**6 * i, n, "kernel") for i, n in enumerate(lengths)]),
    )
    sheet = page.locator("#tables .sheet").first
    names = sheet.locator("tbody tr:visible td:first-child")
    for _ in range(2):
        sheet.get_by_role("button", name="Total").click()
    assert names.all_inner_texts() == [f"k{n}" for n in sorted(lengths)]
    sheet.get_by_role("searchbox").fill("K2")
    assert names.all_inner_texts() == ["k2", "k2000"]


def test_names_stay_text_in_light_and_dark(browser):
    categories = ("kernel", "cpu_op", "user_annotation", "module")
    path = chrome_file(
        [event(HOSTILE, 0, 9, category) for category in categories], host_name=HOSTILE
    )
    pages = [opened(browser, path, color_scheme=scheme) for scheme in ("light", "dark")]
    assert (pages[0].locator("script").count(), pages[0].locator("img").count()) == (1, 0)
    assert HOSTILE in pages[0].inner_text("body")
    assert len({page.evaluate("getComputedStyle(document.body).background") for page in pages}) == 2


@pytest.mark.sweep
def test_it_stays_under_3_mb_with_many_long_names():
    kinds = ("kernel", "cpu_op", "user_annotation", "module", "cuda_runtime")
    events = [
        event(f"{i}" + "<&>" * 600, 10 * i, 9, k, tid=i % 3) for i in range(300) for k in kinds
    ]
    invoke("report", chrome_file(events), "-o", "r.html")
    assert Path("r.html").stat().st_size < 3_000_000


def test_it_holds_no_environment_and_overwrites_nothing(monkeypatch):
    monkeypatch.setitem(os.environ, "TOKEN", "hunter2")
    invoke("report", nsys_file(), "-o", "r.html")
    assert not re.search("hunter2|https?:", Path("r.html").read_text())
    assert "--force" in error("report", "out.sqlite", "-o", "r.html")
