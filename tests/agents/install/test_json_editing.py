import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopwarden.agents.install.draft import parse_json, updated_json

KEYS = st.sampled_from(["a", "b", "//c", 'd",]'])
VALUES = st.recursive(
    st.sampled_from([None, 2, "/* text */", "é"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner),
    max_leaves=8,
)
OBJECTS = st.dictionaries(KEYS, VALUES)


@settings(max_examples=300, deadline=None, derandomize=True)
@given(OBJECTS, OBJECTS, st.sampled_from(["", " // note {}\n", " /* note {} */", "\r\n// note {}\r\n"]))
def test_any_change_gives_the_new_value_and_keeps_every_comment(old, new, comment):
    text = "".join(line + comment.format(n) for n, line in enumerate(json.dumps(old, indent=1).split("\n")))

    changed = updated_json(text, new)

    assert parse_json(changed) == new
    assert re.findall(r"note \d+", changed) == re.findall(r"note \d+", text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{\n\t"a": 1.50 // why\n}\n', '{\n\t"a": 1.50, // why\n\t"b": [\n\t\t2\n\t]\n}\n'),
        ('{\r\n  "a": 1,\r\n}', '{\r\n  "a": 1,\r\n  "b": [\r\n    2\r\n  ],\r\n}'),
    ],
)
def test_an_addition_follows_the_files_style_and_its_removal_leaves_no_trace(text, expected):
    old = parse_json(text, trailing_commas=True)

    assert updated_json(text, old | {"b": [2]}) == expected
    assert updated_json(expected, old) == text


def test_of_two_equal_keys_the_last_is_changed_and_both_are_removed():
    text = '{"a": {"x": 1}, "a": {"y": 1}, "b": 1}'

    assert parse_json(updated_json(text, {"a": {"y": 2}, "b": 2})) == {"a": {"y": 2}, "b": 2}
    assert parse_json(updated_json(text, {"b": 1})) == {"b": 1}


def test_a_file_of_comments_alone_gains_an_object():
    assert updated_json("// mine", {"a": 1}) == '// mine\n{\n  "a": 1\n}\n'
