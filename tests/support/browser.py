"""Debian's Chromium, without a window and with no way to any other host."""

import base64
import contextlib
import os

from selenium import webdriver
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from studios import eventually


class Page:
    def __init__(self, driver):
        self.driver = driver

    def text(self, selector="main"):
        return (
            self.driver.execute_script(
                "return document.querySelector(arguments[0])?.innerText", selector
            )
            or ""
        )

    def shows(self, text, selector="main"):
        try:
            eventually(lambda: text in self.text(selector))
        except AssertionError:
            raise AssertionError(f"{text!r} is not in: {self.text(selector)}") from None

    def find(self, selector):
        return eventually(lambda: self.driver.find_elements(By.CSS_SELECTOR, selector))[0]

    def type(self, *keys):
        webdriver.ActionChains(self.driver).send_keys(*keys).perform()

    def tab_to(self, name):
        """Goes to the control that a screen reader would call so, by the keyboard alone."""
        for _ in range(80):
            self.type(Keys.TAB)
            if self.driver.switch_to.active_element.accessible_name == name:
                return
        raise AssertionError(f"the keyboard does not reach {name!r}")

    def press(self, name, key=Keys.ENTER):
        self.tab_to(name)
        self.type(key)

    def enter(self, name, text):
        """The tab key has selected what was there."""
        self.tab_to(name)
        self.type(text, Keys.TAB)

    def drop(self, path):
        """As the desktop does it, so that a folder works too."""
        box = self.find(".drop").rect
        data = dict(items=[], files=[str(path)], dragOperationsMask=1)
        for kind in ("dragEnter", "dragOver", "drop"):
            event = dict(type=kind, x=box["x"] + 20, y=box["y"] + 20, data=data)
            self.driver.execute_cdp_cmd("Input.dispatchDragEvent", event)

    def faults(self):
        """Scripts' errors, and anything that the content policy blocked."""
        lines = self.driver.get_log("browser")
        return [line for line in lines if line["level"] == "SEVERE" and line["source"] != "network"]

    def photograph(self, name):
        """Into the folder that PROA_SCREENSHOTS names, if any."""
        if folder := os.environ.get("PROA_SCREENSHOTS"):
            shot = self.driver.execute_cdp_cmd(
                "Page.captureScreenshot", dict(captureBeyondViewport=True)
            )
            with open(f"{folder}/{name}.png", "wb") as file:
                file.write(base64.b64decode(shot["data"]))


@contextlib.contextmanager
def browsing(address, downloads):
    options = webdriver.ChromeOptions()
    for flag in (
        "headless=new",
        "no-sandbox",
        "disable-dev-shm-usage",
        "window-size=1280,900",
        "lang=en-GB",
        "disable-background-networking",
        "no-proxy-server",
        "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ):
        options.add_argument(f"--{flag}")
    options.add_experimental_option("prefs", {"download.default_directory": str(downloads)})
    options.set_capability("goog:loggingPrefs", dict(browser="ALL"))
    with webdriver.Chrome(options=options, service=Service("/usr/bin/chromedriver")) as driver:
        driver.get(address)
        yield Page(driver)
