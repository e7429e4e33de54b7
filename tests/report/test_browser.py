"""A page with every section, of data whose names are markup, in a real browser."""

import shutil
from contextlib import closing

import pytest
from playwright.sync_api import sync_playwright

from knndist.analysis.compare.command import compare_models
from knndist.analysis.diagnose.command import diagnose_data
from knndist.cluster.runner import Runner
from tests.support.reporting import disc, job_on, reported

OFFLINE = [
    "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
    "--disable-component-update", "--disable-sync",
]  # fmt: skip
LABEL, FEATURE, ID = "<script>a=1</script>", r"</text><q>$\frac$", '"><img src=x onerror=a=1>'
LONG = "とても長い名前" * 30

CLASHES = """() => [...document.querySelectorAll("figure")].flatMap(figure => {
  const frame = figure.getBoundingClientRect();
  const texts = [...figure.querySelectorAll("text, figcaption, li")]
    .map(text => [text.textContent, text.getBoundingClientRect()]);
  const meet = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
    && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 1;
  return texts.filter(([, box], at) => box.left < frame.left - 8 || box.right > frame.right + 8
    || texts.slice(0, at).some(([, other]) => meet(box, other))).map(([text]) => text);
})"""

BROKEN_WORDS = """() => [...document.querySelectorAll("bdi")].flatMap(name =>
  [...name.textContent.matchAll(/(?<![^ ])[a-z]{1,12}(?![^ ])/g)].filter(word => {
    const range = new Range();
    range.setStart(name.firstChild, word.index);
    range.setEnd(name.firstChild, word.index + word[0].length);
    return range.getClientRects().length > 1;
  }).map(word => word[0]))"""


@pytest.fixture(scope="module")
def browser(lacking):
    if not (chromium := shutil.which("chromium")):
        lacking("install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture(scope="module")
def report(browser, tmp_path_factory):
    def table(rows):
        a, b, c, d, labels = disc(rows, 4, rows, (LABEL, LONG)).values()
        ids = [f"{ID}{row}" for row in range(rows)]
        return {"id": ids, FEATURE: a, LONG: b, "c": c, "d": d, "label": labels}

    job = job_on(tmp_path_factory.mktemp("names"), table(200), table(150))
    with closing(Runner()) as runner:
        compare_models(job, runner)
        diagnose_data(job, runner)
    return reported(job, (FEATURE, LONG)).path.as_uri()


def test_it_asks_for_nothing_and_names_stay_text(browser, report):
    page, requests, complaints = browser.new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(report)
    assert [url for url in requests if not url.startswith("data:")] == [report]
    assert not complaints
    policy = page.locator("meta[http-equiv=Content-Security-Policy]").get_attribute("content")
    assert policy.startswith("default-src 'none';")
    assert page.locator("script, img, q, [onerror]").count() == 0
    assert LABEL in page.inner_text("h1")
    assert ID in page.inner_text("#cases")
    for section in ("regions", "containment"):
        assert FEATURE in page.locator(f"#{section} svg text").all_text_contents()


@pytest.mark.parametrize("names", [("ham", "spam"), ("unremarkable", "advertisement " * 3)])
def test_short_words_in_names_are_not_broken(browser, tmp_path, names):
    """Long ids, as mail has, squeeze the class names beside them."""
    ids = [f"easy_ham_2/{row:05}.7c53336b37003a9286aba55d2945844c" for row in range(60)]
    page = browser.new_page()
    page.goto(reported(job_on(tmp_path, {"id": ids} | disc(60, names=names))).path.as_uri())
    for width in (360, 800, 1100):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate(BROKEN_WORDS) == []


@pytest.mark.parametrize("width", [360, 1280])
def test_it_fits_the_screen_and_no_texts_overlap(browser, report, width):
    page = browser.new_page(viewport={"width": width, "height": 800})
    page.goto(report)
    for summary in page.locator("summary").all():
        summary.click()
    assert page.locator("figure").count() > 12
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate(CLASHES) == []
