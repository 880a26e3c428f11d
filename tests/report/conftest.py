import os
import shutil

import pytest

FLAGS = ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-sync"]
FLAGS += ["disable-background-networking", "disable-component-update"]


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    from selenium import webdriver

    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("chromium and chromedriver are not on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    profile = f"user-data-dir={tmp_path_factory.mktemp('profile')}"
    for flag in [*FLAGS, profile, *["no-sandbox"] * is_root]:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


@pytest.fixture
def show(browser):
    """Opens a page and checks what holds for all. Gives a function from a selector to its texts."""

    def texts(selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)"
        return [" ".join(text.split()) for text in browser.execute_script(script, selector)]

    def show(path):
        for width in (360, 1100):
            size = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
            browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
            browser.get(path.as_uri())
            assert browser.execute_script("return document.documentElement.scrollWidth") <= width
        assert browser.execute_script("return [...document.images].every(i => i.naturalWidth)")
        assert browser.execute_script("return performance.getEntriesByType('resource')") == []
        assert browser.get_log("browser") == []
        assert texts("script, [onerror], [href^=http], [src^=http]") == []
        return texts

    return show
