"""A card in words: what it would run, its loop prompt, and how a start of it ended."""

import shlex
import textwrap

from loopwarden.cards.card import Card
from loopwarden.cards.card_run import Ending
from loopwarden.cards.checking import commands_of
from loopwarden.cards.discovery import round_prompt
from loopwarden.cards.plans import ITEM_VARIABLE, as_data, card_plan, paragraphs
from loopwarden.cards.reading import CardFile
from loopwarden.cards.state import CardState
from loopwarden.driver.agent import work_rules
from loopwarden.driver.summary import final_report, table
from loopwarden.evidence.text import plural

_ENDS = {
    "convergence": "The loop ends when the check passes.",
    "burn-down": "The loop ends when no item is left and the exit check passes. Its failures are new items.",
    "discovery": "The loop ends when {quiet} in a row find nothing new.",
    "pipeline": "The loop ends when every item is through the last stage.",
    "watch": "The loop never ends, so never report it done. A run is good when its check passes.",
}
_LIST_RULES = f"""\
Take one pending item at a time; its check finds it in ${ITEM_VARIABLE}. If it fails, try once more
with the evidence, then mark it blocked and move on. After every item, record its status in a file, and keep
the history. Stop and call a person after 3 blocked items in a row, or 3 iterations with nothing done."""


def trigger_of(card: Card) -> str:
    trigger = card.trigger
    if timetable := trigger.timetable():
        return str(timetable)
    return f"on {' '.join([trigger.on, *trigger.paths])}" if trigger.on else trigger.kind


def card_report(file: CardFile, warnings: tuple[str, ...]) -> str:
    """Every command that an approval lets run."""
    card = file.card
    agents = dict.fromkeys([card.iteration.agent, *(stage.agent for stage in card.stages if stage.agent)])
    rows = [
        ("Card", f"{card.name}, version {card.version} ({card.archetype})"),
        ("Goal", card.goal.strip()),
        ("Trigger", trigger_of(card)),
        ("Where", f"{card.isolation.mode}, {file.folder}"),
        *(("Agent", shlex.join(agent)) for agent in agents),
        *(("Runs", f"{command.strip()}  ({key})") for key, command in commands_of(card)),
        ("Limits", ", ".join([plural(card.stop.max, "iteration"), *_budget_of(card)])),
        ("Allowed", ", ".join(card.gates.allow) or "no gate"),
        ("State", str(file.state_file)),
        *(("Warning", warning) for warning in warnings),
    ]
    return table(rows)


def loop_prompt(file: CardFile, state: CardState) -> str:
    """For a harness other than loopwarden, so it also states the bounds that the driver would keep."""
    card, plan = file.card, card_plan(file)
    bounds = [
        _ENDS[card.archetype].format(quiet=plural(card.exit.quiet_rounds or 0, "round")),
        f"Stop, and say why, after {plural(card.stop.max, 'iteration')} or a failure that comes twice.",
        *(f"Stop when the budget of {amount} is spent." for amount in _budget_of(card)),
        *(f"Begin only if this succeeds: `{command}`" for command in card.entry),
    ]
    ending = "# When to stop\n\n" + "\n".join(f"- {line}" for line in bounds)
    if card.archetype == "discovery":
        return paragraphs(round_prompt(plan, state.findings), ending)
    listing = ""
    if card.has_list:
        left = (
            [item.id for item in state.having("pending", "in-progress")] if state.items else card.state.items
        )
        listing = paragraphs(
            "# The work list",
            _LIST_RULES,
            f"This lists the items: `{card.state.items_from}`" if card.state.items_from else "",
            f"An item's check: `{card.iteration.check}`" if card.iteration.check else "",
            *(
                f"Stage `{each.name}`: {each.prompt.strip()} Its check: `{each.check}`"
                for each in card.stages
            ),
            as_data("The items that are left", "\n".join(left)),
        )
    # The last order says that loopwarden runs the check.
    rules = work_rules(plan).splitlines()[:-1]
    if card.exit.check or not card.has_list:
        rules.append(f"- Run `{plan.check}` to see where the work stands. That decides, not your word.")
    return paragraphs(
        f"# Goal\n\n{card.goal}", plan.instructions, listing, "# What to do", "\n".join(rules), ending
    )


def ending_report(file: CardFile, state: CardState, ending: Ending) -> str:
    """All but the verdict's own word."""
    rows = [("Finding", each.text) for each in state.findings[-20:] if each.confirmed]
    rows += [("Blocked", item.id) for item in state.having("blocked")[:20]]
    for asked in (question.asked for question in state.questions):
        rows.append(("Inbox", f"loopwarden inbox {'|'.join(asked.actions)} {asked.id}  ({asked.kind})"))
    if state.branch and file.card.has_list:
        rows += [("Branch", state.branch), ("See", f"loopwarden diff {state.branch}")]
    rows += [("State", str(file.state_file)), ("Look back", f"loopwarden review {file.card.name}")]
    report = final_report(ending.result) if ending.result else ending.summary
    return paragraphs(report, textwrap.indent(ending.output, "| ", bool), table(rows))


def _budget_of(card: Card) -> list[str]:
    amounts = card.budget.model_dump().items()
    return [f"{str(amount).removesuffix('.0')} {name}" for name, amount in amounts if amount]
