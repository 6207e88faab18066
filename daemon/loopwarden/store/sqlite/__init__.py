"""The default store, which is one SQLite file and needs no set-up."""
