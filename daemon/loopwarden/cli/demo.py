"""``demo``: see the daemon at work, with nothing to set up."""

import click

from loopwarden.cli.display import print_notice
from loopwarden.cli.options import example, json_option


@click.command(epilog=example("loopwarden demo"))
@json_option
def demo(as_json: bool) -> None:
    """Play a faked pass, a looping agent and failing CI to a throwaway daemon.

    It prints the notices that the daemon publishes, ends by itself, and leaves nothing behind.
    """
    from loopwarden.demo.stage import staged
    from loopwarden.demo.stories import STORIES

    def say(words: str) -> None:
        click.echo(words, err=as_json)

    with staged(lambda notice: print_notice(notice, as_json)) as stage:
        for number, story in enumerate(STORIES, start=1):
            say(click.style(f"{number}. {story.__doc__}\n", bold=True))
            story(stage, lambda action: say(click.style(f"   {action}", dim=True)))
    say("That was the demo. To guard a project of your own, run `loopwarden init` in it.")
