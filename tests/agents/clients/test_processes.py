import os
import subprocess
import sys

import pytest

from loopwarden.agents.clients.base import Process, describe_process


@pytest.mark.parametrize(
    ("words", "arguments"),
    [
        ("/opt/gemini -p hi", ["-p", "hi"]),
        ("node --max-old-space-size=9 /lib/gemini.js", []),
        ("sh -c echo gemini", None),
    ],
)
def test_a_program_is_known_behind_its_interpreter(words, arguments):
    assert Process(2, 1, words.split(), None).arguments_of("gemini") == arguments


def test_a_scripted_process_has_its_parent_and_words_and_no_terminal():
    command = [sys.executable, "-ISc", "print(flush=True);input()", "last"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
    ) as child:
        child.stdout.readline()
        found = describe_process(child.pid)
        child.communicate(b"\n")

    assert (found.parent, found.words[-1], found.terminal) == (os.getpid(), "last", None)
