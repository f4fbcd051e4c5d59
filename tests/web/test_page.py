"""The page and the report, in Chromium."""

import pytest
from selenium.webdriver import ActionChains
from selenium.webdriver.support.select import Select

import browser
from dashboard import MARKUP, Dashboard
from waiting import wait_until

PIXELS_OF = """
const canvas = document.querySelector("#lanes canvas"), wanted = parseInt(colour(arguments[0]).slice(1), 16);
if (!canvas) return 0;
// Chromium warns when the page's own canvas is read again and again.
const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
copy.drawImage(canvas, 0, 0);
const { data } = copy.getImageData(0, 0, canvas.width, canvas.height);
let found = 0;
for (let at = 0; at < data.length; at += 4)
  found += (data[at] << 16 | data[at + 1] << 8 | data[at + 2]) === wanted;
return found;
"""


class Page:
    def __init__(self, driver):
        self.driver, self.run = driver, driver.execute_script

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def text(self, selector):
        script = (
            "const at = document.querySelector(arguments[0]); "
            "return at?.checkVisibility() ? at.innerText : ''"
        )
        return self.run(script, selector)

    def shows(self, selector, *texts):
        __tracebackhide__ = True
        wait_until(lambda: all(text in self.text(selector) for text in texts), 60, f"{texts} in {selector}")

    def lists(self, ids):
        script = "return [...document.querySelectorAll('#jobs .link')].map(link => +link.textContent)"
        wait_until(lambda: self.run(script) == list(ids), 60, f"jobs {ids}")

    def paints(self, *tones):
        wait_until(
            lambda: all(self.run(PIXELS_OF, tone) > 20 for tone in tones), 60, f"{tones} in the timeline"
        )

    def point_at(self, x, y):
        """From the corner of the pilots' rows."""
        area = self.find("#lanes .u-over")
        offsets = x - area.size["width"] // 2, y - area.size["height"] // 2
        return ActionChains(self.driver, duration=0).move_to_element_with_offset(area, *offsets)


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    if not browser.is_installed():
        pytest.skip("needs chromium and chromedriver: run tests/testbed/install")
    with browser.chromium(tmp_path_factory.mktemp("chromium")) as driver:
        yield driver


@pytest.fixture
def page(driver):
    browser.set_theme(driver, "light")
    driver.get_log("browser")
    yield Page(driver)
    driver.get("about:blank")


def tells_the_past(page):
    page.shows("#batches", "58 Done, 3 Failed", "finished in")
    page.shows("#causes", "exit code 3", "exit code 4")
    page.shows("#pilots", "<b>n1", "ended")
    page.paints("idle", "failed")

    box = page.run("return charts.pen.targets.find(target => target.job === 61)")
    page.point_at(box["left"] + box["width"] // 2, box["top"] + box["height"] // 2).click().perform()
    page.shows("#details-title", f"Job 61: {MARKUP}")
    page.shows("#details-body", "Why", "exit code 4", f"stdout\n{MARKUP}")
    assert page.text("#details-body table").count("failed") == 2
    page.find("#details-close").click()

    span = "const {min, max} = charts.plots.lanes.scales.x; return max - min"
    whole = page.run(span)
    page.point_at(300, 10).click_and_hold().move_by_offset(100, 0).move_by_offset(100, 0).release().perform()
    wait_until(lambda: page.run(span) < whole / 3, 60, "the zoom")
    page.find("#ranges :last-child").click()
    wait_until(lambda: page.run(span) == whole, 60, "the whole timeline")

    light = page.run("return colour('idle')")
    browser.set_theme(page.driver, "dark")
    wait_until(lambda: page.run("return colour('idle')") != light, 60, "the dark theme")
    page.paints("idle")


def complaints(page):
    """What the browser logged, and any image that MARKUP made."""
    images = page.run("return [...document.images].map(image => image.outerHTML)")
    return [*page.driver.get_log("browser"), *images]


def test_the_dashboard_of_a_folder_at_rest(page, past):
    dashboard = Dashboard(past)
    page.driver.get(dashboard.url)
    tells_the_past(page)

    page.lists(range(1, 26))
    page.find("#jobs-on").click()
    page.lists(range(26, 51))
    Select(page.find("[name=state]")).select_by_visible_text("Failed")
    page.lists([20, 40, 61])
    page.find("[name=text]").send_keys("BROKE echo")
    page.lists([20, 40])
    page.find("[name=ids]").send_keys("30-70")
    page.lists([40])
    page.find("#jobs .link").click()
    page.shows("#details-body", "stdout\nsaid 40", "stderr\nbroke")

    fetched = page.run("return performance.getEntriesByType('resource').map(entry => entry.name)")
    assert fetched and all(url.startswith(f"{dashboard.base}/") for url in fetched)
    assert not complaints(page)


def test_the_report_needs_no_other_file(page, past):
    past("report", "-o", "report.html")
    page.driver.get((past.folder / "report.html").as_uri())
    tells_the_past(page)
    page.lists([20, 40, 61])
    assert page.run("return performance.getEntriesByType('resource').length") == 0
    assert not complaints(page)


def test_the_page_follows_work_from_nothing_through_a_matcher_restart(page, pilotage):
    dashboard = Dashboard(pilotage)
    page.driver.get(dashboard.url)
    page.shows("#empty", "No jobs yet")
    assert not pilotage.state.exists()

    matcher = pilotage.start("matcher", "start")
    page.shows("#matcher", "Matcher running")
    pilotage.start("pilot", "--cpus", 2, "--gpus", 1)
    pilotage.submit("--gpus", 1, "--", "sh", "-c", "until [ -e go ]; do sleep 0.05; done")
    page.shows("#batches", "1 Running")
    page.paints("gpu")

    matcher.kill()
    page.shows("#notice", "No matcher answered")
    pilotage.write("go", "")
    pilotage.start("matcher", "start")
    page.shows("#batches", "1 Done")
    page.paints("restart")
    assert not complaints(page)

    dashboard.process.terminate()
    page.shows("#notice", "does not answer")
