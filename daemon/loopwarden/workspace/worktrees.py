"""The folder in which a driven agent works: a git worktree on a branch of its own."""

import shutil
from pathlib import Path

from msgspec import Struct

from loopwarden.errors import BadInput
from loopwarden.workspace.plumbing import GitFailed, ask, commit_of, fields, git


class Worktree(Struct, frozen=True, kw_only=True):
    repository: Path
    """The top of the user's own tree."""
    root: Path
    home: Path
    """For loopwarden's own files about it. It holds ``root``, unless the work is in place."""
    branch: str | None = None
    """None for work in place, where no branch is loopwarden's to move."""

    @classmethod
    def at(cls, home: Path, repository: Path, branch: str | None) -> "Worktree":
        """Only a description: see ``create``. It has the repository's name, since some tools go by that."""
        root = home / "tree" / repository.name if branch else repository
        return cls(repository=repository, root=root, home=home, branch=branch)

    def exists(self) -> bool:
        return self.home.is_dir() and (self.root / ".git").exists()

    def create(self, base: str) -> None:
        """Whatever an interrupted attempt left is replaced."""
        self.remove()
        self.home.mkdir(mode=0o700, parents=True)
        if self.branch:
            git(self.repository, "worktree", "add", "--quiet", "-f", "-B", self.branch, str(self.root), base)

    def remove(self) -> None:
        """The branch stays."""
        if self.branch:
            ask(self.repository, "worktree", "remove", "--force", "--force", str(self.root))
        shutil.rmtree(self.home, ignore_errors=True)

    def delete_branch(self) -> bool:
        """Git refuses while the branch is checked out anywhere."""
        return self.branch is not None and ask(self.repository, "branch", "-D", self.branch) is not None

    def tip(self) -> str | None:
        return commit_of(self.repository, f"refs/heads/{self.branch}") if self.branch else None

    def copy_in(self, path: str) -> None:
        """Copy a file or a folder from the user's tree. A link is followed, so nothing writes through it."""
        source, target = self.repository / path, self.root / path
        try:
            if target.is_symlink():
                target.unlink()
            if not target.resolve().is_relative_to(self.root.resolve()):
                raise BadInput(f"cannot copy {path}: a link leads it out of the worktree")
            target.parent.mkdir(parents=True, exist_ok=True)
            if source.is_dir():
                shutil.copytree(source, target, symlinks=True, dirs_exist_ok=True)
            else:
                shutil.copy2(source, target)
        except OSError as error:
            raise BadInput(f"cannot copy {path}: {error.strerror or error}") from None


def repository_at(folder: Path) -> Path:
    try:
        return Path(git(folder, "rev-parse", "--show-toplevel")).resolve()
    except GitFailed as error:
        raise BadInput(f"checkpoints need a git repository, and {error}") from None


def uncommitted(repository: Path) -> list[str]:
    """Changed and new paths; a new folder is one entry, with a slash at its end."""
    entries = fields(git(repository, "status", "--porcelain", "-z", "--no-renames", "-unormal"))
    return [entry[3:] for entry in entries]
