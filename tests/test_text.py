import json

import pytest

from loopwarden.agents.clients.formats import LooseJson
from loopwarden.cards.state import CardState
from loopwarden.errors import BadSettings
from loopwarden.evidence.excerpt import MAX_BYTES
from loopwarden.evidence.triage import triage
from loopwarden.locations import read_config
from loopwarden.text import decode, decode_lines, encode_like
from loopwarden.workspace.contents import Content

JUNIT = (
    '<?xml version="1.0" encoding="{}"?>\n'
    '<testsuite><testcase name="café"><failure message="41 != 42"/></testcase></testsuite>'
)


@pytest.fixture(params=["utf-8", "marked utf-8", "marked utf-16-le", "marked utf-16-be"])
def saved(request):
    mark = "\ufeff" if request.param.startswith("marked") else ""
    return lambda text: (mark + text).encode(request.param.removeprefix("marked "))


def test_a_stream_gives_the_same_lines_wherever_its_chunks_end(saved):
    data = saved("café 🙂\r\nsecond\rthird\u2028still third")
    lines = [line for group in decode_lines(bytes([byte]) for byte in data) for line in group if line]
    assert lines == ["café 🙂", "second", "third\u2028still third"]


def test_a_line_past_the_limit_is_cut_and_the_next_is_whole():
    long, short = (line for group in decode_lines([b"x" * 10] * 100 + [b"\nend"], 25) for line in group)
    assert (25 < len(long) < 50, short) == (True, "end")


def test_a_changed_file_is_saved_as_it_was_before(saved):
    assert encode_like("crème", saved("café")) == saved("crème")
    assert decode(saved("café")) == "café"


def test_source_files_and_hook_payloads_are_read_however_they_were_saved(saved):
    assert Content.of(saved("café = 1\n")).text == "café = 1\n"
    assert LooseJson.parse(saved('{"exit_code": 1.0}')).integer("exit_code") == 1


def test_reports_are_read_however_they_were_saved(saved):
    result = {"ruleId": "F401", "level": "error", "message": {"text": "unused"}}
    sarif = {"version": "2.1.0", "runs": [{"tool": {"driver": {"name": "ruff"}}, "results": [result]}]}
    assert triage(saved(json.dumps(sarif))).result == "fail"
    assert [each.id for each in triage(saved(JUNIT.format("utf-8"))).failures] == ["café"]


def test_xml_may_declare_another_encoding():
    assert [each.id for each in triage(JUNIT.format("ISO-8859-1").encode("latin-1")).failures] == ["café"]


def test_the_end_of_a_long_utf16_log_is_read():
    log = ("." * 99 + "\n") * (MAX_BYTES // 150) + "FAILED test_a.py::test_b - no\n1 failed in 0.1s\n"
    assert triage(log.encode("utf-16")).failed == 1


@pytest.mark.parametrize(
    ("line", "name"), [('mode =\u00a0"observe"', "NO-BREAK SPACE"), ("mode = “observe”", "QUOTATION MARK")]
)
def test_a_pasted_character_that_breaks_the_settings_is_named(tmp_path, line, name):
    (tmp_path / "config.toml").write_text(f"# mine\n{line}\n")
    with pytest.raises(BadSettings, match=f"line 2.*{name}"):
        read_config(tmp_path / "config.toml")


def test_two_spellings_of_a_path_are_one_item_of_a_work_list():
    state = CardState(card="list")
    (item,) = state.add_items(["cafe\u0301.py", "caf\u00e9.py"], "a test")
    assert (item.id, state.item("caf\u00e9.py")) == ("cafe\u0301.py", item)
