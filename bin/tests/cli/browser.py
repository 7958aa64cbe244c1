"""Walks the dashboard in Chromium. Arguments: its URL, the king's name, and a command that crowns `resnet`."""

import shutil
import subprocess
import sys

from playwright.sync_api import expect, sync_playwright

url, name, *crowning = sys.argv[1:]
with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page, complaints = browser.new_page(), []
    page.on("console", lambda message: message.type == "error" and complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error.message))
    page.on("request", lambda request: request.url.startswith(url) or complaints.append(request.url))

    def shows(heading):
        expect(page.locator("h1")).to_have_text(heading)
        assert page.locator("main img").count() == 0

    page.goto(url)
    page.locator(".king").get_by_role("link", name=name).click()
    shows(name)
    expect(page.get_by_text("By dataset")).to_be_visible()
    page.get_by_role("link", name="event").first.click()
    shows("The log")
    expect(page.locator("summary").nth(2)).to_contain_text(f"{name} is crowned")

    page.set_viewport_size({"width": 375, "height": 700})
    for tab in ["Leaderboard", "Queue", "Validator", "Kings", "Hotkeys"]:
        page.get_by_role("navigation").get_by_role("link", name=tab).press("Enter")
        shows(tab)
        assert page.evaluate("() => document.documentElement.scrollWidth") == 375, tab
    page.get_by_role("searchbox").fill("ONERROR")
    page.keyboard.press("Enter")
    expect(page.get_by_text("1 found")).to_be_visible()
    page.locator("tbody a").click()
    shows(name)
    page.reload()
    expect(page.get_by_text("As the king of the image lane")).to_be_visible()

    page.get_by_role("link", name="Kings").click()
    expect(page.locator(".king")).to_contain_text(name)
    subprocess.run(crowning, check=True, capture_output=True)
    expect(page.locator(".king")).to_contain_text("resnet", timeout=60_000)
    assert not complaints, complaints
