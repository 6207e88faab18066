"""The user's folders: git, snapshots, running a command."""
