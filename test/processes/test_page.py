"""The page of `easgd serve`, in headless Chromium."""

import shutil

import pytest
from conftest import wait_for
from samples import image_model, table_model
from served import Served

MARKUP = "<img src=x onerror=document.title=1>"


@pytest.fixture(scope="module")
def browser():
    webdriver = pytest.importorskip("selenium.webdriver")
    if not shutil.which("chromedriver"):
        pytest.skip("needs chromium-driver")
    options = webdriver.ChromeOptions()
    for flag in [
        "--headless=new",
        "--no-sandbox",
        "--disable-dev-shm-usage",
        "--disable-gpu",
        "--no-proxy-server",
    ]:
        options.add_argument(flag)
    service = webdriver.chrome.service.Service(shutil.which("chromedriver"))
    with webdriver.Chrome(service=service, options=options) as driver:
        yield driver


def text(browser, selector):
    return browser.execute_script(
        "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)", selector
    )


def visit(browser, served):
    browser.get(served.url)
    wait_for(lambda: text(browser, "#about") != [""])


def test_an_image_gets_its_classes_as_text(lab, browser):
    visit(browser, Served(lab, image_model(lab, [MARKUP, "green", "red"])))
    chooser = browser.find_element("id", "file")
    chooser.send_keys(str(lab.folder / "photos" / MARKUP / "000.png"))
    wait_for(lambda: text(browser, "#label") == [MARKUP])
    assert text(browser, "li .name")[0] == MARKUP
    assert sum(float(share[:-1]) for share in text(browser, "li .share")) == pytest.approx(
        100, abs=0.2
    )
    assert len(text(browser, "img")) == 1 and browser.title.endswith("easgd")

    browser.execute_script(
        """const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File(["words"], "notes.txt"));
        document.dispatchEvent(new DragEvent("drop", { dataTransfer }));"""
    )
    wait_for(lambda: "PNG or JPEG" in text(browser, "#error")[0])
    assert text(browser, "li") == []


def test_a_row_is_filled_in(lab, browser):
    visit(browser, Served(lab, table_model(lab)))
    assert text(browser, "#fields label") == ["size", "kind"]
    size, kind = browser.find_elements("css selector", "#fields input")
    size.send_keys("9")
    kind.send_keys("b\n")
    wait_for(lambda: text(browser, "#label") == ["yes"])
    size.send_keys("x\n")
    wait_for(lambda: "not a number" in text(browser, "#error")[0])
