import subprocess
import sys

import pytest
from markdown_it import MarkdownIt

from loopwarden.evidence.quoting import code, prose
from loopwarden.reports.render import as_markdown, as_prompt
from loopwarden.reports.solutions import SolveRequest, solve

AWKWARD = "a ` ``` b\n`````\n# THEIRS\r```\n<b>THEIRS</b> ![THEIRS](x) | **THEIRS** \x1b[2J {{ 7 * 7 }}"
PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])


@pytest.fixture
async def package(begin):
    work = begin(f"shop {AWKWARD}", serving=False)
    await work.tell("open", goal=AWKWARD, check=AWKWARD, max=5)
    await work.tell("known", failures=[f"known {AWKWARD}"])
    await work.tell("commit", sha=AWKWARD, branch=AWKWARD)
    await work.tell("reset", reason=AWKWARD)
    for _ in range(2):
        await work.rework(AWKWARD, new=f"{work.version}{AWKWARD}")
        failures = [{"id": AWKWARD, "message": f"timed out {AWKWARD}"}]
        await work.tell("check", name=AWKWARD, result="fail", output=AWKWARD, failures=failures, url=AWKWARD)
    await work.tell("attempt", approach=AWKWARD, hypothesis=AWKWARD, learning=AWKWARD, result="fail")
    await solve(work.runtime, await work.loop(), SolveRequest(solution=AWKWARD, why=AWKWARD, by=AWKWARD))
    package = await work.package()
    assert package.verdict.halts
    assert package.seen_before
    return package


async def test_other_peoples_text_makes_no_markup(package):
    text = as_markdown(package)
    tokens = PARSER.parse(text)
    headings = [
        tokens[at + 1].content for at, token in enumerate(tokens) if token.tag == "h2" and token.nesting > 0
    ]
    assert headings == [
        *("What to do", "Problem", "Attempts", "Pattern", "Class", "Collaborator", "Seen before", "Request")
    ]
    page = PARSER.render(text)
    assert page.count("<h1>") == 1
    assert not [mark for mark in ("<b>", "<img", "<a ", "<strong>THEIRS", "\x1b", "\r") if mark in page]
    assert tokens[-1].content == as_prompt(package)


async def test_in_the_prompt_other_peoples_text_is_only_in_fences(package):
    tokens = PARSER.parse(as_prompt(package))
    assert {token.type for token in tokens if "THEIRS" in token.content} == {"fence"}


@pytest.mark.parametrize(
    "text", ["`", "a``b`", "__init__.py", "x_y _z_", "[a](b) [c][d]", "<i> &amp; ~~a~~ \\*"]
)
def test_quoted_text_reads_as_it_was(text):
    for quoted in (code(text), prose(text)):
        children = PARSER.parseInline(quoted)[0].children
        assert "".join(child.content for child in children) == text
        assert {child.type for child in children} <= {"text", "code_inline"}


async def test_the_first_screen_says_what_since_when_why_and_what_to_do(begin):
    work = begin(serving=False)
    await work.stall()
    screen = "\n".join(as_markdown(await work.package()).splitlines()[:24])
    for words in ("Stopped: `shop`", "assert 41 == 42", "Since:", "`same-failure`", "loopwarden reset shop"):
        assert words in screen


def test_an_idle_daemon_does_not_load_jinja():
    program = "import sys, loopwarden.web.routes.loops; sys.exit('jinja2' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


async def test_a_schedule_with_no_command_has_a_report_on_the_checks_sent_to_it(begin):
    work = begin("schedule:nightly", serving=False, schedules={"nightly": {"every": "1h"}})
    await work.check("total")
    assert "The check `check` fails" in as_markdown(await work.package())
