"""Open every page of a built book in Chromium, offline."""

import os
import re
import shutil
from pathlib import Path
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

import numpy as np
import pytest
import yaml
from matplotlib import rcParams
from PIL import Image

import fvrepro.publish.plotting  # noqa: F401 - sets the plots' font size

pytestmark = pytest.mark.book
ROOT = Path(__file__).parents[2]
CONTENTS = yaml.safe_load((ROOT / "_toc.yml").read_text("utf-8"))
PAGES = ["index"] + [chapter["file"] for part in CONTENTS["parts"] for chapter in part["chapters"]]
METHOD_CHAPTERS = [chapter["file"] for chapter in CONTENTS["parts"][0]["chapters"]]
LEAKED_OUTPUT_PATTERN = (
    r"Traceback|Warning:|\d+%\||it/s|/(home|root|tmp|work|Users)/"
    r"|<Figure size|IPython\.core|(?<!np\.)\bnan\b|\$\$"
)


@pytest.fixture(scope="module")
def book():
    return Path(os.environ["FVREPRO_BOOK"]).resolve()


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    executable = (
        os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    )
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def page(browser):
    """A page that fails the test on a script error or a failed request, such as an online one."""
    context, errors = browser.new_context(offline=True), []
    page = context.new_page()
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("requestfailed", lambda request: errors.append(request.url))
    yield page
    context.close()
    assert not errors


def open_page(book, page, name):
    page.goto((book / f"{name}.html").as_uri())
    page.wait_for_function(
        "[...document.querySelectorAll('.math')].every(m => m.querySelector('mjx-container'))"
    )


@pytest.mark.parametrize("name", PAGES)
def test_page(book, page, name):
    open_page(book, page, name)
    assert page.locator("mjx-merror").count() == 0
    assert not re.search(LEAKED_OUTPUT_PATTERN, page.locator("article").text_content())
    images = page.eval_on_selector_all(
        "article img",
        "all => all.map(i => [i.naturalWidth, i.alt, !!i.closest('figure:has(figcaption)')])",
    )
    assert all(width > 0 and " " in alt and captioned for width, alt, captioned in images)

    for link in map(
        urlsplit, set(page.eval_on_selector_all("a[href]", "all => all.map(a => a.href)"))
    ):
        if link.scheme == "file":
            target = Path(url2pathname(link.path))
            assert target.is_file(), link
            assert not link.fragment or f'id="{unquote(link.fragment)}"' in target.read_text(
                "utf-8"
            ), link

    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    overflows = page.eval_on_selector_all(
        "article div.math",
        "all => all.map(m => m.querySelector('mjx-math').offsetWidth - m.clientWidth)",
    )
    assert max(overflows, default=0) <= 0
    for table in page.locator("article table").all():
        last = table.locator("tr").last.locator("td").last
        last.scroll_into_view_if_needed()
        box = last.bounding_box()
        assert box["x"] >= 0 and box["x"] + box["width"] <= 376


@pytest.mark.parametrize("name", METHOD_CHAPTERS)
def test_a_method_chapter_passes_its_checks_and_collapses_its_solutions(book, page, name):
    open_page(book, page, name)
    printed = " ".join(page.locator(".cell_output").all_text_contents())
    assert "True" in printed and "False" not in printed
    solutions = page.locator(".cell", has_text="# Solution").locator(".cell_input").all()
    assert len(solutions) >= 2 and not any(solution.is_visible() for solution in solutions)
    assert "# Guard" not in page.locator("article").text_content()


def test_the_one_page_is_short_and_self_contained(book, page):
    open_page(book, page, "notebooks/05b_one_page")
    code = page.locator(".cell_input pre", has_text="class OnePage").text_content()
    assert len(code.splitlines()) < 100 and "fvrepro" not in code


def test_equations_are_typeset(book, page):
    page.goto((book / "notebooks" / "03_fisher_vector.html").as_uri())
    page.wait_for_function("document.querySelectorAll('mjx-container[display=true]').length >= 3")
    assert page.locator("mjx-mfrac").count() > 0


@pytest.mark.parametrize(
    ("query", "chapter"),
    [("mutual+information", "05_mutual"), ("softmax", "05_mutual"), ("Fisher+vector", "03_fisher")],
)
def test_a_search_puts_the_teaching_chapter_among_the_first_three(book, page, query, chapter):
    page.goto((book / "search.html").as_uri() + f"?q={query}")
    page.wait_for_selector("text=Search finished")
    result_urls = page.eval_on_selector_all("#search-results li a", "all => all.map(a => a.href)")
    assert any(chapter in url for url in result_urls[:3]), result_urls[:5]


def test_the_front_pages_tables_fit_a_phone(book, page):
    page.set_viewport_size({"width": 390, "height": 700})
    open_page(book, page, "index")
    edges = page.eval_on_selector_all(
        "article td", "all => all.map(cell => cell.getBoundingClientRect().right)"
    )
    assert edges and max(edges) <= 390


# For each element: its colour, and the first opaque background behind it.
GET_COLORS_SCRIPT = """all => all.filter(e => e.offsetWidth).map(e => {
    const parseColor = colour => colour.match(/[\\d.]+/g).map(Number);
    const getBackground = e => parseColor(getComputedStyle(e).backgroundColor);
    let ancestor = e;
    while (getBackground(ancestor)[3] < 0.9) ancestor = ancestor.parentElement;
    return [parseColor(getComputedStyle(e).color).slice(0, 3), getBackground(ancestor).slice(0, 3)];
})"""


@pytest.mark.parametrize("name", PAGES)
def test_text_and_plots_are_legible_on_a_dark_phone(book, page, name):
    page.set_viewport_size({"width": 390, "height": 700})
    page.emulate_media(color_scheme="dark")
    open_page(book, page, name)
    assert page.evaluate("document.documentElement.dataset.theme") == "dark"
    text = "article :is(p, td, th, .cell_output pre, mjx-container)"
    colors = np.array(page.eval_on_selector_all(text, GET_COLORS_SCRIPT)) / 255
    luminance = ((colors + 0.055) / 1.055) ** 2.4 @ [0.2126, 0.7152, 0.0722] + 0.05
    assert (luminance.max(axis=1) / luminance.min(axis=1)).min() >= 4.5  # WCAG's contrast for text

    plots = "all => all.filter(i => i.width).map(i => [i.src, i.width])"
    for source, width in page.eval_on_selector_all("article img", plots):
        with Image.open(url2pathname(urlsplit(source).path)) as plot:
            assert rcParams["font.size"] / 72 * plot.info["dpi"][0] * width / plot.width >= 9
            assert plot.convert("RGBA").getextrema()[3] == (255, 255)  # opaque, for dark themes


def test_a_chapter_links_its_notebook_and_tables_without_local_paths(book, page):
    open_page(book, page, "notebooks/06_sampling")
    links = page.eval_on_selector_all("a.download", "all => all.map(a => a.href)")
    files = [Path(url2pathname(urlsplit(link).path)) for link in links]
    assert {"06_sampling.ipynb", "sampling.csv"} <= {file.name for file in files}
    for file in (book / "_downloads").glob("*/*"):
        text = re.sub('"image/png": ".*', "", file.read_text("utf-8"))
        assert not re.search("/(home|root|tmp|work|Users)/", text), file
    open_page(book, page, "api")
    assert page.locator(".viewcode-link").count() > 15
