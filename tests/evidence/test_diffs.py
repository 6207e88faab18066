from loopwarden.evidence.diffs import files_in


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
