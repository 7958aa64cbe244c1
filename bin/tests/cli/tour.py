"""Prints each view of a dashboard, as Chromium shows it. Arguments: its URL, and the name of a king."""

import re
import shutil
import sys

from playwright.sync_api import expect, sync_playwright

url, name = sys.argv[1:]
with sync_playwright() as playwright:
    page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
    complaints = []
    page.on("console", lambda message: message.type == "error" and complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error.message))

    def read(link, *headings):
        link.click()
        expect(page.locator("h1")).to_have_text(re.compile("|".join(headings)))
        text = page.locator("main").inner_text()
        assert not any(slip in text for slip in ["undefined", "NaN", "null", "[object"]), text
        print(text)

    page.goto(url)
    for tab in ["Leaderboard", "Queue", "Validator", "Hotkeys", "Kings"]:
        read(page.get_by_role("navigation").get_by_role("link", name=tab), tab, *["Champions"] * (tab == "Kings"))
    read(page.locator(".king").get_by_role("link", name=name), name)
    assert not complaints, complaints
