from loopwarden.agents.calls import FileEdit
from loopwarden.agents.clients.formats import edits_in_patch

PATCH = """*** Begin Patch
*** Update File: src/my cart.py
@@ def total
 keep
-old
+new
*** Add File: new.txt
+*** Delete File: only-text
*** Delete File: gone.py
*** Update File: a.py
*** Move to: b.py
@@
-x
+y
*** End Patch
"""


def test_each_file_of_a_patch_is_a_change():
    assert edits_in_patch(PATCH) == [
        FileEdit("src/my cart.py", "keep\nold\n", "keep\nnew\n"),
        FileEdit("new.txt", None, "*** Delete File: only-text\n", whole=True),
        FileEdit("gone.py", None, "", whole=True, deletes=True),
        FileEdit("a.py", deletes=True),
        FileEdit("b.py", "x\n", "y\n"),
    ]
