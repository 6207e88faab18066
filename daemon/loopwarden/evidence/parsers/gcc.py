"""gcc and clang, and the linkers that they call."""

import re

from loopwarden.evidence.parsers import Reading, diagnostic, diagnostics, each, first

MARKS = (" error: ", "undefined reference to", "referenced from:")

_SOURCE = r"(?:[A-Za-z]:)?[^\s:]+\.(?:[chm]|cc|cpp|cxx|c\+\+|hh|hpp|hxx|mm|cuh?|inl|ipp|tcc|S|[fF]\d*)"
_ERROR = rf"({_SOURCE}):\d+(?::\d+)?: (?:fatal )?error: (.+)"
_UNDEFINED = (
    r"(?:\S*ld(?:\.\w+)?: )?([^\s:]+):(?:\S+:)?(?:\(\S+\)|\d+): undefined reference to [`'‘](.+)['’]$"
    r'|\S*ld(?:\.lld)?: error: undefined symbol: (.+)| +"(.+)", referenced from:$'
)


def read(text: str) -> Reading | None:
    findings = []
    for error in each(_ERROR, text):
        # The quotes depend on the locale.
        message = error[2].replace("‘", "'").replace("’", "'")
        flag = re.search(r"\[-W(?:error[=,](?:-W)?)?([\w+-]+)=?\]$", message)
        findings.append(diagnostic(error, error[1], message, code=flag[1] if flag else None))
    for error in each(_UNDEFINED, text):
        symbol = error[2] or error[3] or error[4]
        where = error[1] if error[1] and not error[1].endswith(".o") else "link"
        findings.append(diagnostic(error, where, f"undefined reference to {symbol}", code=symbol))
    reading = diagnostics(findings)
    if reading and first(r"(?:\d+ warnings? and )?\d+ errors? generated|clang\S*: error", text):
        reading.tool = "clang"
    return reading
