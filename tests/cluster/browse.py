"""`python browse.py URL TOKEN_FILE JOB PICTURE`: sign in to Ray's dashboard, and print what a job's page shows."""

import os
import shutil
import sys
import time
from pathlib import Path

from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.wait import WebDriverWait

url, token, job, picture = sys.argv[1:]
options = webdriver.ChromeOptions()
options.binary_location = shutil.which("chromium")
flags = ["--headless", "--disable-gpu", "--disable-background-networking", "--window-size=1500,2250"]
for flag in flags + ["--no-sandbox"] * (os.geteuid() == 0):
    options.add_argument(flag)

with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:
    wait = WebDriverWait(browser, 90)

    def text():
        return browser.find_element(By.TAG_NAME, "body").text

    def toggle(section):
        browser.find_element(By.XPATH, f"//*[text()='{section}']").click()

    browser.get(f"{url}/#/jobs")
    field = wait.until(lambda _: browser.find_element(By.CSS_SELECTOR, "input[type=password]"))
    assert job not in text()
    field.send_keys(Path(token).read_text(), Keys.ENTER)
    wait.until(lambda _: job in text())
    browser.get(f"{url}/#/jobs/{job}")
    wait.until(lambda _: "Training" in text())
    for section in "Task Timeline (beta)", "Cluster status and autoscaler", "Actor Table":
        toggle(section)
    wait.until(lambda _: "pccore-worker" in text())
    browser.execute_script("window.scrollTo(0, 0)")
    time.sleep(1)  # The sections slide shut.
    browser.save_screenshot(picture)
    toggle("Task Table")
    wait.until(lambda _: "Actor.evaluate" in text())
    print(text())
