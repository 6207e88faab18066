"""Real git repositories for tests."""

import subprocess


def git(folder, *args, check=True):
    done = subprocess.run(["git", *map(str, args)], cwd=folder, capture_output=True, text=True)
    assert not (check and done.returncode), done.stderr
    return done.stdout.strip()


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def commit(folder, files, message="change"):
    """Write and commit `{name: text}`; gives the new head."""
    write(folder, files)
    git(folder, "add", "-A")
    git(folder, "commit", "-q", "--allow-empty", "-m", message)
    return git(folder, "rev-parse", "HEAD")


def make_repo(folder, files=None, branch="main", remote=None):
    """A repository with one commit; gives its real path."""
    folder.mkdir(parents=True, exist_ok=True)
    git(folder, "init", "-q", "--template=", "-b", branch)
    if remote:
        git(folder, "remote", "add", "origin", remote)
    commit(folder, {"cart.py": "total = 0\n"} if files is None else files, "first")
    return folder.resolve()
