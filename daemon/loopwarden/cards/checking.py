"""Finds what would keep a card from running, without running any of its commands."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec.structs import replace

from loopwarden.cards.files import BadCard, CardFile, read_card
from loopwarden.cards.plans import card_plan
from loopwarden.driver.preparation import StartingPoint, preflight
from loopwarden.errors import BadInput, LoopwardenError
from loopwarden.settings import Settings
from loopwarden.workspace.git import gitignore_spec

_ASSIGNMENT = re.compile(r"\w+=")
_PLAIN_WORD = re.compile(r"[\w./+-]+")


def check_card(file: CardFile, settings: Settings) -> StartingPoint:
    """Returns where the card's run would start, or raises BadCard with every problem found."""
    card, plan, found = file.card, card_plan(file), None
    if not file.folder.is_dir():
        raise BadCard(file.path, [f"isolation.folder: {file.folder} is not a folder"])
    problems = [f"{key}: {fault}" for key, command in card.commands() if (fault := _fault_in(command, file))]
    for agent in dict.fromkeys([*(stage.agent for stage in card.stages if stage.agent), plan.agent]):
        try:
            found = preflight(replace(plan, agent=agent), settings)
        except LoopwardenError as error:
            problems.append(str(error))
    problems += _faults_in_files(file)
    if problems or found is None:
        raise BadCard(file.path, dict.fromkeys(problems))
    return found


def findings_file(file: CardFile) -> CardFile | None:
    """The discovery card whose findings are this card's items."""
    named = file.card.state.findings_of
    other = read_card(file.path.parent / named) if named else None
    if other and other.card.archetype != "discovery":
        raise BadInput(f"{named} is not a discovery card")
    return other


def _faults_in_files(file: CardFile) -> Iterator[str]:
    readers: dict[str, Callable[[], object]] = {
        "state.findings_of": lambda: findings_file(file),
        "state.file": file.load_state,
        "trigger.paths": lambda: gitignore_spec(file.card.trigger.paths),
    }
    for key, read in readers.items():
        try:
            read()
        except (BadInput, ValueError) as error:
            yield f"{key}: {error}"


def _fault_in(command: str, file: CardFile) -> str | None:
    """Only the first program is looked for, because it may create the ones that follow."""
    parsed = subprocess.run(["/bin/sh", "-n", "-c", command], capture_output=True, check=False)
    if parsed.returncode:
        return f"the shell cannot read it: {parsed.stderr.decode(errors='replace').strip()}"
    program = _first_program(command)
    if program is None or _is_found(program, file.folder):
        return None
    # A set-up command may install the program.
    if os.sep in program and file.card.isolation.setup and command != file.card.isolation.setup[0]:
        return None
    return f"`{program}` was not found, or is not executable"


def _first_program(command: str) -> str | None:
    """Returns None if only the shell could tell which program runs first."""
    words = shlex.shlex(command, posix=True, punctuation_chars=True)
    words.whitespace_split = True
    try:
        for word in words:
            if word.startswith("PATH=") or ("$" in word and _ASSIGNMENT.match(word)) or "`" in word:
                return None
            if not _ASSIGNMENT.match(word):
                return word if _PLAIN_WORD.fullmatch(word) and next(words, "") != "()" else None
    except ValueError:
        return None
    return None


def _is_found(program: str, folder: Path) -> bool:
    if os.sep in program:
        return shutil.which(folder / program) is not None
    command = ["/bin/sh", "-c", 'command -v -- "$1"', "sh", program]
    return subprocess.run(command, capture_output=True, check=False).returncode == 0
