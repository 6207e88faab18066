import json

import pytest

from loopwarden.evidence.secrets import MASK, mask_distinctly, mask_secrets, masked, masked_json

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
        "MAPS_KEY={}",
        "DB_PASS='{}'",
        "clientSecret = {}",
        "login --token {} --verbose",
        "postgres://ann:{}@db.example.com/shop",
        "redis://:{}@localhost:6379",
        "https://example.com/a?access_token={}&page=2",
        "curl -H 'Authorization: Basic {}' example.com",
        "curl -u ann:{} example.com",
        "//registry.example.com/:_authToken={}",
        "SMTP_PASSWORD_EU_2={}",
        "DEPLOY_TOKEN_STAGING: {}",
        "apiKeyLive: '{}'",
        "secret_access_key          = {}",
        "token\t=\t{}",
        "'passwd'        => '{}',",
        'api_key: str | None = "{}"',
        'const token: string = "{}";',
        'char password[] = "{}";',
        'ENV["MAPS_KEY"] = "{}"',
        "define('DB_PASSWORD', '{}');",
        'secret = b"{}"',
        "SMTP_PASS: {}",
        "<db><password>{}</password></db>",
        '<Secret kind="plain"><![CDATA[{}]]></Secret>',
        '<add key="ApiToken" value="{}"/>',
        "<name>db.password</name>\n  <value>{}</value>",
        "- name: API_TOKEN\n  value: {}\n- name: HOME",
        "db:\n  password: >-\n    {}\n  user: ann",
        "machine example.com\n  login ann\n  password {}\n",
        "Server=db;Uid=ann;Pwd={};Port=1",
        "args:\n  - --password\n  - {}\n",
        "curl --user=ann:{} example.com",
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
        'grep "password=" .env && pytest -k "login"',
        "tokens:cleanup-2024",
        "shop@sk-1234-fix-the-cart-total",
        "sort_key=created_at_desc",
        'SORT_KEY = "created_at"',
        "PASSWORD_FILE=/run/secrets/db1 TOKEN_TYPE=oauth2basic PASSWORD_MIN_LENGTH=12",
        "test_password_reset: FAILED",
        "FAIL_TO_PASS: tests/test_v2api.py::test_total",
        "PWD=/home/ann/v2app",
        'fields = ["password", "username", "token", "created_at"]',
        "password: string;",
        "password: str = field(repr=False)",
        "token = b64encode(sha1digest)",
        "password=${DB_PASSWORD} secret=$dbSecret token=******** password=%s password=<your-password>",
        "password: *db_password",
        "<password>${env.PASSWORD}</password>",
        "usage: login <password> <host>",
        "you can login with password reset links",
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


@pytest.mark.parametrize("depth", range(4))
@pytest.mark.parametrize(
    ("place", "secret"),
    [
        ('A=1\nDB_PASSWORD="{}"\nB=2', "two wörds"),
        ('{{\n\t"api_key": "{}"\n}}', "hunter2hunter2"),
        ("# tokens\n{}\n", f"ghp_{RANDOM}"),
        ("\x1b[1mPASSWORD\x1b[m\x1b[K='{}'", "hunter2hunter2"),
        ("gh: \x1b[01;31m\x1b[K{} found", f"ghp_{RANDOM}"),
    ],
)
def test_escapes_and_colours_hide_no_secret_and_are_kept(place, secret, depth):
    text, expected = place.format(secret), place.format(MASK)
    for _ in range(depth):
        text, expected = json.dumps(text), json.dumps(expected)
    assert mask_secrets(text) == expected


def test_a_token_that_grep_coloured_in_part_is_masked_whole():
    assert mask_secrets(f"\x1b[31mghp_\x1b[m{RANDOM}") == f"\x1b[31m{MASK}"


@pytest.mark.parametrize(
    "value",
    ["ab&cd;ef,gh12", "abcd\\nefgh", '"ab\\"cd efgh"', "$x7Kq2", "*x7Kq2", "ab(x7Kq2", "{x7}Kq2", "%x7Kq2"],
)
def test_a_password_with_punctuation_is_masked_to_its_end(value):
    assert mask_secrets(f"PASSWORD={value}\nDEBUG=1").replace('"', "") == f"PASSWORD={MASK}\nDEBUG=1"


@pytest.mark.parametrize("ending", [[], ["-----END PRIVATE KEY-----"]])
@pytest.mark.parametrize("margin", ["-", "+", "     7\t", "00007| ", "7→", "keys/id.pem-7-"])
def test_a_private_key_is_masked_in_a_diff_or_a_numbered_listing(margin, ending):
    lines = [f"-----BEGIN PRIVATE {'KEY'}-----", RANDOM, RANDOM, *ending]
    assert mask_secrets("\n".join(margin + line for line in lines)) == margin + MASK


def test_distinct_masks_tell_secrets_apart_until_the_plain_mask_replaces_them():
    first, second = (mask_distinctly(f"redis://:{word}@db") for word in ("one", "two"))
    assert first != second
    assert mask_distinctly(first) == first
    assert mask_secrets(first) == mask_secrets(second) == f"redis://:{MASK}@db"


def test_a_comment_after_a_password_is_kept():
    assert mask_secrets("PASSWORD=a&bcdef # live") == f"PASSWORD={MASK} # live"


@pytest.mark.parametrize(
    "document",
    [
        '{"env": {"MAPS_KEY": "@", "SORT_KEY": "created_at"}}',
        '{"headers": {"cookie": "@"}}',
        '{"args": ["login", "--token", "@", "--verbose"]}',
        '{"passwords": ["@", "@"], "tokens": ["identifier"]}',
        '{"env": [{"name": "DB_PASSWORD", "value": "@"}, {"name": "REGION", "value": "europe1west"}]}',
    ],
)
def test_a_document_names_its_secrets_as_text_does(document):
    written = document.replace("@", "id=hunter2hunter2")
    for result in (json.dumps(masked(json.loads(written))), masked_json(written.encode()).decode()):
        assert mask_secrets(result) == document.replace("@", MASK)
        assert "hunter2" not in result


@pytest.mark.parametrize("secret", [f"ghp_{RANDOM}", f"password={RANDOM}1"])
def test_a_secret_is_masked_after_its_bytes_were_seen_as_other_characters(secret):
    garbled = secret.encode().decode("utf-16-le")
    assert mask_secrets(garbled) == garbled
    assert RANDOM not in mask_secrets(secret) + mask_distinctly(secret)
