from pathspec import GitIgnoreSpec

from loopwarden.workspace.git import gitignore_spec


def test_a_name_that_is_not_utf8_is_matched_whichever_backend_pathspec_would_choose(monkeypatch):
    from_lines = GitIgnoreSpec.from_lines

    def only_the_simple_one(lines, backend=None):
        assert backend == "simple", "with re2 installed, any other choice raises on such a name"
        return from_lines(lines, backend=backend)

    monkeypatch.setattr(GitIgnoreSpec, "from_lines", only_the_simple_one)
    spec = gitignore_spec(["*.lock"])
    assert (spec.match_file("a\udcff.lock"), spec.match_file("a\udcff.py")) == (True, False)
