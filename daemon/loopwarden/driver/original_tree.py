"""Notices a check that would test the user's own tree, and so never see the agent's changes."""

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from loopwarden.driver.plan import RunPlan
from loopwarden.workspace.contents import read_content

_LINKS = ("*.pth", "*.egg-link", "__editable__*finder.py")


def ties_to(repository: Path, plan: RunPlan, folder: Path) -> str | None:
    """A warning, if something that the check uses in ``folder`` leads back to ``repository``."""
    tie = next(_ties(repository, plan, folder), None)
    if tie is None:
        return None
    return (
        f"the check may test the original tree and not the agent's work: {tie}."
        " Install the project in the worktree with a set-up command, and use that in the check"
    )


def _ties(repository: Path, plan: RunPlan, folder: Path) -> Iterator[str]:
    environment = {**os.environ, **plan.environment}
    inside = re.compile(re.escape(str(repository)) + r"""(?=[/\s'":;]|$)[^\s'":;]*""", re.MULTILINE)

    def leads_back(text: str) -> bool:
        """The worktree, or an environment's own packages, can lie in the repository too."""
        paths = (Path(found[0]) for found in inside.finditer(text))
        return any(not path.is_relative_to(folder) and not _in_an_environment(path) for path in paths)

    if leads_back(plan.check):
        yield f"it names {repository}"
    if "PYTHONPATH=" in plan.check:
        return
    if leads_back(environment.get("PYTHONPATH", "")):
        yield f"PYTHONPATH names {repository}"
    for prefix in dict.fromkeys(_prefixes(plan.check, folder, environment.get("PATH"))):
        for file in (file for name in _LINKS for file in prefix.glob(f"lib/python*/site-packages/{name}")):
            if (content := read_content(file)) and leads_back(content.text or ""):
                yield f"{file} is an editable install of it"


def _prefixes(check: str, folder: Path, path: str | None) -> Iterator[Path]:
    """Where the check's programs are installed, and where their interpreters are."""
    for word in re.findall(r"(?:^|[;&|(]|\bexec\b)\s*(?:\w+=\S*\s+)*([^\s;&|()]+)", check):
        if program := shutil.which(folder / word if os.sep in word else word, path=path):
            yield Path(program).parent.parent
            content = read_content(program)
            if content and (shebang := re.match(r"#!\s*(/\S+)", content.text or "")):
                yield Path(shebang[1]).parent.parent
    # `make test` and the like use whichever Python comes first.
    if not re.search(r"/bin/|\b(?:uv|poetry|pdm|hatch|tox|nox)\b", check) and (
        python := shutil.which("python3", path=path)
    ):
        yield Path(python).parent.parent


def _in_an_environment(path: Path) -> bool:
    return any((parent / "pyvenv.cfg").exists() for parent in (path, *path.parents))
