"""Takes the README's screenshot, of a made-up night's work: `python -m tests.web.browser.screenshot`.

It needs `chromium`, and looks best with the fonts Inter and JetBrains Mono.
"""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import sync_playwright

from tests.support.daemon import Daemon
from tests.web.browser import night
from tests.web.browser.conftest import OFFLINE

PICTURE = Path(__file__).parents[3] / "docs" / "dashboard.png"
SETTINGS = 'owner = "dev"\n[sinks.team]\nkind = "command"\ncommand = ["true"]\n'
WINDOW = {"viewport": {"width": 1440, "height": 1000}, "device_scale_factor": 1.5, "locale": "en-GB"}


def take(daemon):
    daemon.client.emit(night.spending(night.MIGRATION, "", (5.3, 412_800, 3.87)) + night.night())
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        page = browser.new_page(**WINDOW)
        page.goto(daemon.client.post("/v1/dashboard/link")["url"])
        page.locator("a.row", has_text=night.MIGRATION).click()
        for loaded in (".attempts", ".standing .hearers .name", ".standing .primary"):
            page.wait_for_selector(loaded)
        page.screenshot(path=PICTURE)


if __name__ == "__main__":
    with TemporaryDirectory() as home:
        daemon = Daemon(Path(home), SETTINGS, env={"HOME": home})
        try:
            take(daemon.start())
        finally:
            daemon.stop()
