import pytest

from loopwarden.onboarding import find_check


@pytest.mark.parametrize(
    ("files", "check"),
    [
        ({"Makefile": "build:\n\ttrue\ntest: build\n\ttrue", "go.mod": ""}, "make test"),
        ({"Makefile": "test := yes\nretest:", "go.mod": ""}, "go test ./..."),
        ({"package.json": '{"scripts": {"test": "vitest"}}', "pnpm-lock.yaml": ""}, "pnpm test"),
        ({"package.json": '{"scripts": {"test": "echo \\"Error: no test specified\\""}}'}, None),
        ({"package.json": "[not json", "tests/test_cart.py": ""}, "pytest -q"),
        ({"pyproject.toml": "[tool.pytest.ini_options]", ".venv/bin/pytest": ""}, ".venv/bin/pytest -q"),
        ({"build.gradle.kts": "", "gradlew": ""}, "./gradlew test"),
        ({"README.md": ""}, None),
    ],
)
def test_the_check_is_guessed_from_the_projects_files(tmp_path, files, check):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert find_check(tmp_path) == check
