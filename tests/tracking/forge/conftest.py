import pytest

from tests.support.forge_story import Story


@pytest.fixture
def story():
    return Story()


@pytest.fixture
def stopped(story):
    story.red("total")
    story.red("total")
    assert story.stands == "stop same-failure"
    return story
