"""The page of `easgd serve` and a sweep's report, in headless Chromium."""

import pytest
from chromium import MARKUP, text
from conftest import wait_for
from samples import image_model, table_model
from served import Served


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


def test_a_report_draws_its_figures_and_keeps_names_as_text(lab, browser):
    name = "</script>" + MARKUP
    lab.sweep(
        "--vary=elastic.communication_period=2,20",
        f"--vary=network.job_name={name},$data$",
        "--set=network.emulate.bandwidth=1Gbit",
    )
    browser.get_log("browser")
    browser.get((lab.folder / "sweep" / "report.html").as_uri())
    assert browser.get_log("browser") == []
    assert browser.title == "Sweep of synthetic_cluster" and text(browser, "img") == []
    assert {name, "$data$"} < set(text(browser, "td"))
    labels = text(browser, "svg text")
    assert {"Final accuracy", "Traffic (bytes)", "Samples", "Loss", "single worker"} < set(labels)
    assert "job_name=" + name in labels and "(emulated network)" in labels
    assert not any("NaN" in figure.get_attribute("innerHTML") for figure in figures(browser))
    assert len(figures(browser)) == 4


def figures(browser):
    return browser.find_elements("tag name", "figure")
