import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

pytestmark = pytest.mark.browser

EDIT = {"type": "edit", "loop": "secret-project", "path": "cart.py"}
TRY_TO_ACT = """async ([daemon, event]) => {
  const attempt = (path, options) => fetch(daemon + path, {credentials: "include", ...options})
    .then((response) => response.text(), () => "");
  await attempt("/v1/events", {method: "POST", mode: "no-cors", body: JSON.stringify(event)});
  await attempt("/v1/pause", {method: "POST", mode: "no-cors", body: "{}"});
  return await attempt("/v1/loops") + JSON.stringify(localStorage) + document.cookie;
}"""


@pytest.fixture
def neighbour():
    """Another site, on another port of the same host. It keeps the headers that it is sent."""
    heard = []

    class Site(BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append(dict(self.headers))
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(b"<h1>neighbour</h1>")

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Site) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", heard
        server.shutdown()


def test_the_printed_link_signs_in_with_no_settings_and_leaves_no_secret_behind(serve, new_page, expect):
    daemon, page, asked, complaints = serve(), new_page(), [], []
    daemon.client.emit([EDIT])
    page.on("request", lambda request: asked.append(request.url))
    page.on("console", lambda message: complaints.append((message.location["url"], message.text)))
    link = daemon.run("dashboard").stdout.strip()
    page.goto(link)
    expect(page.locator("a.row")).to_contain_text("secret-project")
    assert page.url == f"{daemon.url}/"
    page.reload()
    expect(page.get_by_role("heading", level=1)).to_have_text("Nothing needs you")

    token, ticket = (daemon.state_dir / "token").read_text().strip(), link.partition("=")[2]
    remembered = json.dumps([page.context.storage_state(), asked])
    assert token not in link + remembered
    assert ticket not in remembered
    assert all(url.startswith(daemon.url) for url in asked)
    # The page itself comes with a 401, since the browser cannot sign in before it has the page.
    assert all(url.partition("#")[0] == page.url and "401" in text for url, text in complaints), complaints


def test_without_the_token_there_is_only_the_form(serve, new_page, expect):
    daemon, page = serve('[http]\nlisten = "127.0.0.1:0"\ntoken = "right"'), new_page()
    daemon.client.emit([EDIT])
    page.goto(f"{daemon.url}/#ticket=9999999999.00")
    expect(page.get_by_role("alert")).to_have_text("This link has expired.")
    for wrong in ("wrong", "ключ"):
        page.reload()
        page.get_by_label("token").fill(wrong)
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_have_text("That is not the token.")
    assert "secret-project" not in page.content()

    page.get_by_label("token").fill("right")
    page.keyboard.press("Enter")
    expect(page.locator("a.row")).to_contain_text("secret-project")
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading")).to_have_text("Sign in to loopwarden")
    assert page.evaluate("localStorage.length") == 0


def test_another_site_in_a_signed_in_browser_can_neither_read_nor_act(serve, visit, neighbour, expect):
    daemon, (site, heard) = serve(), neighbour
    daemon.client.emit([EDIT])
    other = visit(daemon).context.new_page()
    rebound = daemon.url.replace("127.0.0.1", "rebound.test")
    for origin, target in ((site, daemon.url), (f"{rebound}/healthz", rebound)):
        other.goto(origin)
        learnt = other.evaluate(TRY_TO_ACT, [target, EDIT | {"loop": "planted"}])
        assert "secret-project" not in learnt
        assert "session" not in learnt
    assert list(daemon.loops()) == ["secret-project"]
    assert not daemon.client.get("/v1/daemon")["paused"]
    assert not any("Cookie" in headers or "Authorization" in headers for headers in heard)

    other.goto(site)
    with other.expect_console_message(lambda message: "frame-ancestors" in message.text):
        other.set_content(f'<iframe src="{daemon.url}/"></iframe>')


def test_a_link_out_tells_nothing_of_the_dashboard(serve, visit, neighbour, expect):
    daemon, (site, heard) = serve(), neighbour
    daemon.client.emit([{"type": "commit", "loop": "git.example.com/acme/shop#7", "sha": "a1", "url": site}])
    page = visit(daemon)
    page.locator("a.row").click()
    with page.context.expect_page() as opened:
        page.get_by_role("link", name="Open").click()
    expect(opened.value.get_by_role("heading")).to_have_text("neighbour")
    assert opened.value.evaluate("window.opener") is None
    assert "Referer" not in heard[0]
