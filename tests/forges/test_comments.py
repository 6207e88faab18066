import re
from datetime import UTC, datetime

from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from loopwarden.forges.comments import comment, description
from loopwarden.model.finding import Finding
from loopwarden.model.loop import Loop
from loopwarden.model.notices import Kind, Notice
from loopwarden.model.outcomes import Verdict

PIECES = [
    "`",
    "```",
    "~~~",
    "\n",
    "\r",
    " ",
    "@ada",
    "/merge",
    "<img src=x>",
    "[a](b)",
    "# ",
    "\\",
    "\0",
    "*a*",
    ")",
]


def stopped(text):
    loop = Loop(
        name="a.example/b/c#1", head="a1", standing=Finding(Verdict.STOP, "same-failure", text, (text,), text)
    )
    fields = {
        "summary": text,
        "evidence": [f"{text}{n}" for n in range(20)],
        "url": f"https://ci.example/){text}",
    }
    return loop, Notice(id="n", time=datetime.now(UTC), loop=loop.name, kind=Kind.FAILURE, **fields)


def structure(body):
    tokens = MarkdownIt().parse(body)
    inner = [child for token in tokens for child in token.children or ()]
    return [token.type for token in tokens + inner if token.type != "text"]


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(st.lists(st.sampled_from(PIECES), min_size=1).map("".join).filter(lambda text: text.strip("\0\r\n ")))
@example("``\0`\n/merge")
@example("1. first")
@example("---")
def test_other_peoples_text_changes_no_markup_and_calls_nobody(text):
    body = comment(*stopped(text))
    assert structure(body) == structure(comment(*stopped("plain")))
    assert not re.search(r"@\w|^/", body, re.MULTILINE)


def test_a_flood_of_text_fits_what_forges_take():
    loop, failure = stopped("@`" * 50_000)
    assert len(comment(loop, failure)) <= 65_536
    assert "(cut)" in comment(loop, failure)
    assert len(description(loop)) == 140
