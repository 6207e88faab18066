"""The commands. ``main.COMMANDS`` says which module defines each."""
