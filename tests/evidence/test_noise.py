import pytest

from loopwarden.evidence.noise import denoise, plain

SAME = [
    ("Parse error near line 3: no such table: carts", "Parse error near line 9: no such table: carts"),
    ("deploy: line 3: HOST: unbound variable", "deploy: line 12: HOST: unbound variable"),
    ("SyntaxError: Unexpected token (3:8)", "SyntaxError: Unexpected token (14:8)"),
    ("at 2026-01-05T09:00:00Z it broke", "at 2026-02-06T10:11:12+01:00 it broke"),
    ("Date: Mon, 05 Jan 2026 09:00:00 GMT", "Date: Tue, 06 Jan 2026 10:00:01 GMT"),
    ("assert '2026-01-05 09:00:00.120345' == ''", "assert '2026-01-05 09:00:07.998001' == ''"),
    ("1 failed in 0.05s", "1 failed in 12.40s"),
    ("gave up after 5003 ms (12ms)", "gave up after 5011 ms (9ms)"),
    ("===== 1 passed in 0.05s =====", "===== 1 passed in 0.31s ====="),
    ("real\t0m1.204s", "real\t1m0.877s"),
    ("<Cart object at 0x7f4ae0463490>", "<Cart object at 0x10a3c5f10>"),
    ("java.lang.Object@6a400542", "java.lang.Object@1b2c3d"),
    ("<MagicMock name='db' id='140111747921600'>", "<MagicMock name='db' id='139921004412304'>"),
    ("order 99b8a2ad-5183-4b8c-bdc9-998c2f569aa0", "order e16ad131-94ba-4bae-b575-233d79063137"),
    ("unknown option (request b6589fc6ab0d)", "unknown option (request 356192791300)"),
    ("X-Request-Id: 93C2:95E39:1954", "X-Request-Id: 11AB:22CD0:7781"),
    (
        "/tmp/pytest-of-dev/pytest-5/test_a0/x.json",
        "/var/tmp/pytest-of-ci/pytest-17/popen-gw0/test_a0/x.json",
    ),
    ("/tmp/tmpab_k3x9z and /tmp/ccxICPam.o", "/tmp/tmpqwertyui and /tmp/cc4Hh1Zq.o"),
    ("/home/ann/src/p1/shop/cart.py:14: boom", "/Users/bo/work/shop/cart.py:19: boom"),
    ('File "cart.py", line 12, in total', 'File "cart.py", line 31, in total'),
    ("a.ts(1,14): pid 16932", "a.ts(9,2): pid 877"),
    ("connect 127.0.0.1:57865", "connect 127.0.0.1:41002"),
]
DIFFERENT = [
    ("assert 41 == 42", "assert 40 == 42"),
    ("assert 0.125 == 0.5", "assert 0.126 == 0.5"),
    ("assert 1234567890123 == 0", "assert 1234567890124 == 0"),
    ("expected 0xdeadbeef", "expected 0xdeadbeee"),
    ("assert '09:00:00' == '10:00:00'", "assert '09:30:00' == '10:00:00'"),
    ("diff\n- 2026-01-05T09:00:00Z", "diff\n- 2026-01-06T09:00:00Z"),
    ("due on 2026-01-05", "due on 2026-01-06"),
    ("expected duration 5s", "expected duration 6s"),
    ("got 1.5s, want 2s", "got 1.6s, want 2s"),
    ("assert 'da4b9237bacccdf1' == digest", "assert '77de68daecd823ba' == digest"),
    ("404 for /api/v1/users/7", "404 for /api/v2/users/7"),
    ("no such file /tmp/cart.json", "no such file /tmp/price.json"),
    ("connect localhost:5432", "connect localhost:5433"),
    ("connect db.example.com:5432", "connect db.example.com:5433"),
    ("job 81: step 2 of 3", "job 81: step 3 of 3"),
]


@pytest.mark.parametrize(("one", "other"), SAME)
def test_noise_is_masked(one, other):
    assert denoise(one) == denoise(other)


@pytest.mark.parametrize(("one", "other"), DIFFERENT)
def test_a_changed_value_is_kept(one, other):
    assert denoise(one) != denoise(other)


def test_masking_twice_changes_nothing_more():
    once = [denoise(text) for pair in SAME + DIFFERENT for text in pair]
    assert [denoise(text) for text in once] == once


@pytest.mark.parametrize(
    ("logged", "seen"),
    [
        ("\x1b[1;31mred\x1b[0m ^[[32mgreen \x1b]8;;https://example.com\x07link", "red green link"),
        ("\ufeff2026-01-05T09:00:00.1234567Z   indented\r\n", "  indented\n"),
        ("10%\r100%\r\ndone", "10%\n100%\ndone"),
        ("section_start:1700000000:step_script\r\x1b[0KRunning", "Running"),
        ("web-1  | ready\npackages/web test: 3 passed", "ready\n3 passed"),
        ("Failed tests: none\nUnit test: done", "Failed tests: none\nUnit test: done"),
    ],
)
def test_plain_is_what_a_person_saw(logged, seen):
    assert plain(logged) == seen
