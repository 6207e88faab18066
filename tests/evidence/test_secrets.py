import pytest

from loopwarden.evidence.secrets import MASK, mask_secrets

# Put together here, so that no scanner takes this file for a leak.
RANDOM = "a1B2c3D4" * 5


@pytest.mark.parametrize(
    "secret",
    [
        *(
            prefix + RANDOM
            for prefix in ("ghp_", "github_pat_", "glpat-", "xoxb-", "sk-ant-", "sk_live_", "npm_")
        ),
        "AKIA" + "A1B2" * 4,
        "AIza" + RANDOM[:35],
        f"eyJ{RANDOM}.eyJ{RANDOM}.{RANDOM}",
        f"-----BEGIN RSA PRIVATE {'KEY'}-----\n{RANDOM}\n{RANDOM}\n-----END RSA PRIVATE KEY-----",
        f"-----BEGIN PRIVATE {'KEY'}-----\n{RANDOM}\n{RANDOM}",
    ],
)
def test_a_secret_is_known_by_its_shape(secret):
    assert mask_secrets(f"İ got ({secret}) back") == f"İ got ({MASK}) back"


@pytest.mark.parametrize(
    "place",
    [
        "DB_PASSWORD={} make test",
        "export AWS_SECRET_ACCESS_KEY='{}'",
        '{{"api_key": "{}", "user": "ann"}}',
        "password: {}",
        "clientSecret = {}",
        "login --token {} --verbose",
        "postgres://ann:{}@db.example.com/shop",
        "redis://:{}@localhost:6379",
        "https://example.com/a?access_token={}&page=2",
        "curl -H 'Authorization: Basic {}' example.com",
        "curl -u ann:{} example.com",
        "//registry.example.com/:_authToken={}",
    ],
)
def test_a_secret_is_known_by_its_place(place):
    assert mask_secrets(place.format("hunter2hunter2")) == place.format(MASK)


@pytest.mark.parametrize(
    "text",
    [
        "FAILED tests/test_token.py::test_password_reset - assert 41 == 42",
        "tests/test_secret.py:14: AssertionError",
        "token = next(words)",
        "assert token == 'plus'",
        "SyntaxError: Unexpected token: punc",
        "max_tokens=4096 tokenizer=bert-base",
        "password=$DB_PASSWORD",
        "https://example.com:8080/a@b",
        "task-management-for-large-teams, risk-assessment-framework-2026",
        "commit 9e2acad1f0c3b7d65a4e8f90123456789abcdef0",
    ],
)
def test_text_that_only_speaks_of_secrets_is_kept(text):
    assert mask_secrets(text) == text


def test_masking_twice_changes_nothing_more():
    once = mask_secrets(f'TOKEN=ghp_{RANDOM} "password": "two words" https://ann:pw@example.com')
    assert once == f'TOKEN={MASK} "password": "{MASK}" https://ann:{MASK}@example.com' == mask_secrets(once)
