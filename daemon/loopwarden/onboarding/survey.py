"""Guesses a project's check from its files, for ``init`` to suggest. Nothing is run."""

import json
import re
from pathlib import Path

from loopwarden.text import decode

_BY_FILE = {
    "Cargo.toml": "cargo test",
    "go.mod": "go test ./...",
    "Package.swift": "swift test",
    "mvnw": "./mvnw -B test",
    "pom.xml": "mvn -B test",
    "gradlew": "./gradlew test",
    "build.gradle*": "gradle test",
    ".rspec": "bundle exec rspec",
    "phpunit.xml*": "vendor/bin/phpunit",
    "mix.exs": "mix test",
    "*.sln*": "dotnet test",
    "*.csproj": "dotnet test",
}
_NODE_RUNNERS = {"pnpm-lock.yaml": "pnpm test", "yarn.lock": "yarn test", "bun.lock*": "bun run test"}
_PYTHON_RUNNERS = {".venv/bin/pytest": ".venv/bin/pytest -q", "uv.lock": "uv run pytest -q"}
_PYTHON_TESTS = ("pytest.ini", "conftest.py", "test_*.py", "test*/test_*.py", "test*/*/test_*.py")


def find_check(root: Path) -> str | None:
    if re.search(r"(?m)^test\s*:(?!=)", _text(root / "Makefile")):
        return "make test"
    if _has_a_test_script(root / "package.json"):
        return _first(root, _NODE_RUNNERS) or "npm test"
    if found := _first(root, _BY_FILE):
        return found
    if "[tool.pytest" in _text(root / "pyproject.toml") or any(
        _has_file(root, each) for each in _PYTHON_TESTS
    ):
        return _first(root, _PYTHON_RUNNERS) or "pytest -q"
    return None


def _first(root: Path, commands: dict[str, str]) -> str | None:
    return next((command for pattern, command in commands.items() if _has_file(root, pattern)), None)


def _has_file(root: Path, pattern: str) -> bool:
    return next(root.glob(pattern), None) is not None


def _has_a_test_script(manifest: Path) -> bool:
    try:
        return "no test specified" not in json.loads(_text(manifest))["scripts"]["test"]
    except (ValueError, KeyError, TypeError):
        return False


def _text(path: Path) -> str:
    try:
        return decode(path.read_bytes())
    except OSError:
        return ""
