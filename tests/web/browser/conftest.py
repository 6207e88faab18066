"""A real Chromium. Playwright is imported only when a test needs it."""

import os
import shutil

import pytest

from tests.support.waiting import PATIENCE
from tests.web.browser import night

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    # Stands in for a name that its owner has pointed at this machine.
    "--host-resolver-rules=MAP rebound.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    """Ended with the module: while Playwright runs, its event loop keeps any asyncio test from starting."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("there is no chromium on PATH")
    from playwright.sync_api import sync_playwright

    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path_factory.mktemp("chromium"))}
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=OFFLINE, env=environment)
        yield browser
        browser.close()


@pytest.fixture
def expect(chromium):
    from playwright.sync_api import expect

    expect.set_options(timeout=PATIENCE * 1000)
    return expect


@pytest.fixture
def new_page(chromium):
    """`new_page(**options)` is a browser that has seen nothing. A script's error fails the test."""
    contexts, faults = [], []

    def open_(**options):
        contexts.append(chromium.new_context(locale="en-GB", **options))
        contexts[-1].set_default_timeout(PATIENCE * 1000)
        contexts[-1].on("weberror", lambda error: faults.append(error.error))
        return contexts[-1].new_page()

    yield open_
    for context in contexts:
        context.close()
    assert faults == []


@pytest.fixture
def visit(new_page, expect):
    """`visit(daemon)` is a page that followed the link, and is live."""

    def sign_in(daemon, **options):
        page = new_page(**options)
        page.goto(daemon.client.post("/v1/dashboard/link")["url"])
        expect(page.locator(".connection")).to_have_text("Live")
        return page

    return sign_in


@pytest.fixture
def morning(serve):
    """A daemon that has seen the night's work."""
    daemon = serve()
    assert "rejected" not in {outcome["status"] for outcome in daemon.client.emit(night.night())}
    return daemon
