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
MARKER = "<!-- `make reference` writes the rest of this page from the code. -->\n"


def row(*cells):
    return "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells) + " |"


def table(titles, rows):
    return [row(*titles), row(*["---"] * len(titles)), *(row(*cells) for cells in rows), ""]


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
        (
            f"`{name}`" + (f", `{name}_file`" if name in secrets else ""),
            default_of(name, field),
            field.description or "",
        )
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
    base = next(each for each in kinds[0].__mro__ if all(issubclass(kind, each) for kind in kinds))
    yield from settings_tables(base, path, f"`{heading}`")
    for kind in kinds:
        tag = kind.model_fields["kind"].annotation
        assert get_origin(tag) is Literal
        inherited = [name for name in base.model_fields if name not in kind.__annotations__]
        yield from settings_tables(kind, path, f'`{heading}` with `kind = "{get_args(tag)[0]}"`', inherited)


def settings_page():
    lines = []
    for title, rows in settings_tables():
        lines += [f"## {title}", "", *table(("Key", "Default", "Meaning"), rows)]
    return lines


def command_rows(command, context):
    if isinstance(command, click.Group):
        for name, inner in command.commands.items():
            yield from command_rows(inner, click.Context(inner, context, name))
        return
    usage = " ".join([context.command_path, *(piece for piece in command.collect_usage_pieces(context)[1:])])
    options = [each for each in command.params if isinstance(each, click.Option) and not each.hidden]
    flags = [flag for each in options for flag in (*each.opts, *each.secondary_opts) if flag.startswith("--")]
    yield (
        f"`{usage}`",
        command.get_short_help_str(200),
        " ".join(f"`{flag}`" for flag in flags if flag != "--config"),
    )


def commands_page():
    lines = []
    for title, names in COMMANDS.items():
        commands = {name: program.get_command(click.Context(program), name) for name in names}
        rows = [
            each
            for name, command in commands.items()
            for each in command_rows(command, click.Context(command, None, name))
        ]
        lines += [f"## {title}", "", *table(("Command", "Does", "Options"), rows)]
    return lines


PAGES = {"settings.md": settings_page, "commands.md": commands_page}


def current(name):
    """The page as it should be: its written opening, then what the code says."""
    opening = (DOCS / name).read_text().partition(MARKER)[0]
    return opening + MARKER + "\n" + "\n".join(PAGES[name]())


if __name__ == "__main__":
    for page in PAGES:
        (DOCS / page).write_text(current(page))
