"""A package as Markdown for a person, and as a prompt for a model.

In the Markdown, whatever loopwarden did not write goes through ``fenced``, ``code`` or ``prose``. In the
prompt it stands only inside ``fenced`` blocks.
"""

import re
from functools import cache
from typing import TYPE_CHECKING

from loopwarden.evidence import quoting
from loopwarden.evidence.diffs import cut_diff
from loopwarden.evidence.text import plural
from loopwarden.model.report import Report
from loopwarden.reports import wording

if TYPE_CHECKING:
    from jinja2 import Environment

_FILTERS = (
    quoting.fenced,
    quoting.code,
    quoting.prose,
    quoting.listed,
    plural,
    quoting.duration,
    cut_diff,
    quoting.abridged,
    wording.clock,
    wording.result_of,
    wording.change_of,
    wording.failure_lines,
    wording.beyond,
    wording.solution_lines,
    wording.origin_of,
)
_GAP = re.compile(r"^(`{3,})\w*\n.*?^\1$|\n{3,}", re.MULTILINE | re.DOTALL)


def as_markdown(package: Report) -> str:
    return markdown_and_prompt(package)[0]


def markdown_and_prompt(package: Report) -> tuple[str, str]:
    """The Markdown holds the prompt, so both cost no more than it does."""
    prompt = as_prompt(package)
    return _render("package.md.jinja", package, prompt=prompt), prompt


def as_prompt(package: Report) -> str:
    return _render("prompt.md.jinja", package)


def _render(template: str, package: Report, **more: str) -> str:
    parts = {name: getattr(package, name) for name in package.__struct_fields__}
    text = _environment().get_template(template).render(parts | more)
    # A part that is left out leaves its blank lines behind. Those inside a fence are someone's text.
    return _GAP.sub(lambda found: found[0] if found[1] else "\n\n", text).strip() + "\n"


@cache
def _environment() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("loopwarden.reports"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update({each.__name__: each for each in _FILTERS})
    return environment
