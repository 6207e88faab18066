import pytest

from loopwarden.tracking.receipts import text_of
from tests.support.story import Story


@pytest.mark.parametrize(
    ("files", "words"), [(10, "and 7 more changed"), (40, "and at least 21 more changed")]
)
def test_a_receipt_gives_an_exact_count_of_files_only_while_it_has_one(files, words):
    story = Story()
    for number in range(files):
        story.tell("edit", path=f"m{number}.py", old="a = 1", new="a = 2")
    assert words in text_of(story.loop.ledger)
