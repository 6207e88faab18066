"""Works in the user's folders: reads files, runs git and other commands, and takes snapshots."""
