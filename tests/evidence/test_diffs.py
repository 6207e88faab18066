import re

import pytest

from loopwarden.evidence.diffs import cut_diff, files_in, read_diff


def test_every_kind_of_header_names_its_file_and_content_never_does():
    diff = r"""diff --git a/my notes.sql b/my notes.sql
--- a/my notes.sql
+++ b/my notes.sql
@@ -1 +1 @@
--- a comment
+++ not a file
diff --git "a/caf\303\251.png" "b/caf\303\251.png"
Binary files differ
diff --git a/old.py b/renamed.py
rename from old.py
rename to renamed.py
diff --git a/gone.py b/gone.py
deleted file mode 100644
"""
    expected = ["my notes.sql", "café.png", "renamed.py", "gone.py"]
    assert files_in(diff) == files_in(diff.replace("\n", "\r\n")) == expected


def test_text_that_is_no_diff_touches_nothing():
    assert files_in("@@ -1 +1 @@\n+hello\n<html>") == []


def adding(name, lines, git=True):
    head = f"diff --git a/{name} b/{name}\n" * git + f"--- a/{name}\n+++ b/{name}\n@@ -0,0 +1,{lines} @@\n"
    return head + "".join(f"+{name} line {number}\n" for number in range(lines))


@pytest.mark.parametrize("git", [True, False])
@pytest.mark.parametrize("sizes", [[1500], [4000, 1500]], ids=["once", "twice"])
def test_a_cut_diff_keeps_the_small_file_whole_and_counts_what_the_others_lose(git, sizes):
    diff = adding("a.py", 300, git) + adding("m.py", 2, git) + adding("z.py", 500, git)
    for size in sizes:
        diff = cut_diff(diff, size)

    assert len(diff) < 1600
    assert adding("m.py", 2, git) in diff
    shown = [len(file.hunks[0].new) for file in read_diff(diff.rstrip("\n"))]
    lost = [int(count) for count in re.findall(r"\[(\d+) more lines of this file\]", diff)]
    assert [shown[0] + lost[0], shown[1], shown[2] + lost[1]] == [300, 2, 500]


def test_a_diff_of_very_many_files_says_how_many_are_left_out():
    diff = cut_diff(cut_diff("".join(adding(f"{number}.py", 40) for number in range(90)), 6000), 2000)

    assert diff.endswith(f"[{90 - len(files_in(diff))} more files]\n")
