import pytest

from loopwarden.settings.features import EscalationSettings


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"choice": {"platform": ["ops"]}}, "no collaborator is named 'ops'"),
        ({"choice": {"default": []}}, "name a first choice"),
        ({"ask_on": ["stop"], "collaborators": {"ana": {"contact": "@ana"}}}, "needs a collaborator with"),
    ],
)
def test_settings_that_could_call_nobody_are_refused(values, words):
    with pytest.raises(ValueError, match=words):
        EscalationSettings.model_validate(values)
