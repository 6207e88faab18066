"""The reference pages that are made from the code. `make reference` writes them."""

import json
from pathlib import Path
from typing import Literal, get_args, get_origin

import click
from pydantic import BaseModel, BeforeValidator

from loopwarden.cli.main import COMMANDS, program
from loopwarden.settings import Settings
from loopwarden.settings.section import Section, parse_duration

DOCS = Path(__file__).resolve().parents[2] / "docs"
MARKER = "<!-- `make reference` writes the rest. -->\n"


def models_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [model for inner in get_args(annotation) for model in models_in(inner)]


def default_of(name, field):
    if field.is_required():
        return "required"
    if name == "state_dir":
        return "`~/.local/state/loopwarden`"
    value = field.get_default(call_default_factory=True)
    if value is None or value in ([], (), {}):
        return ""
    if any(isinstance(each, BeforeValidator) and each.func is parse_duration for each in field.metadata):
        size, unit = next(
            each
            for each in ((86400, "d"), (3600, "h"), (60, "m"), (1, "s"))
            if value % each[0] == 0 or each[0] == 1
        )
        return f'`"{value / size:g}{unit}"`'
    return f"`{json.dumps(value, default=str)}`"


def settings_tables(model=Settings, path="", title="Top level", skip=()):
    """(title, rows) for the model and for each table inside it."""
    secrets = model.secrets() if issubclass(model, Section) else []
    plain = {name: field for name, field in model.model_fields.items() if not models_in(field.annotation)}
    rows = [
        (f"`{name}`" + f", `{name}_file`" * (name in secrets), default_of(name, field), field.description)
        for name, field in plain.items()
        if name not in skip
    ]
    if rows:
        yield title, rows
    for name, field in model.model_fields.items():
        inner, origin = f"{path}.{name}".lstrip("."), get_origin(field.annotation)
        heading = (
            f"[{inner}.NAME]"
            if origin is dict
            else f"[[{inner}]]"
            if origin in (list, tuple)
            else f"[{inner}]"
        )
        kinds = models_in(field.annotation)
        if len(kinds) == 1:
            yield from settings_tables(kinds[0], inner, f"`{heading}`")
        elif kinds:
            yield from kinds_of_table(kinds, inner, heading)


def kinds_of_table(kinds, path, heading):
    """The keys that all kinds share, then each kind's own. A shared key is repeated only for its default."""
    base = next(each for each in kinds[0].__mro__ if all(issubclass(kind, each) for kind in kinds))
    yield from settings_tables(base, path, f"`{heading}`")
    for kind in kinds:
        tag = kind.model_fields["kind"]
        assert get_origin(tag.annotation) is Literal
        shared = ["kind", *(name for name in base.model_fields if name not in kind.__annotations__)]
        title = f'With `kind = "{get_args(tag.annotation)[0]}"`\n\n{tag.description}'
        yield from settings_tables(kind, path, title, shared)


def entry(names, meaning):
    return f"- {names}: {' '.join(meaning.split())}"


def settings_page():
    lines = []
    for title, rows in settings_tables():
        entries = (entry(f"{key} ({default})" if default else key, meaning) for key, default, meaning in rows)
        lines += [f"{'###' if title.startswith('With ') else '##'} {title}", "", *entries, ""]
    return lines


def command_entry(name):
    command = program.get_command(click.Context(program), name)
    inner = "|".join(command.commands) if isinstance(command, click.Group) else ""
    return entry(f"`{name} {inner}`" if inner else f"`{name}`", command.get_short_help_str(200))


def commands_page():
    lines = []
    for title, names in COMMANDS.items():
        lines += [f"## {title}", "", *map(command_entry, names), ""]
    return lines


PAGES = {"settings.md": settings_page, "commands.md": commands_page}


def current(name):
    """The page as it should be: its written opening, then what the code says."""
    opening = (DOCS / name).read_text().partition(MARKER)[0]
    return opening + MARKER + "\n" + "\n".join(PAGES[name]())


if __name__ == "__main__":
    for page in PAGES:
        (DOCS / page).write_text(current(page))
