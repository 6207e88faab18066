"""What a person does and looks at in the dashboard."""

from urllib.parse import urlencode

PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}


def go(page, place):
    page.goto(f"{page.url.partition('#')[0]}#/{place}")


def open_loop(page, name):
    go(page, f"loop?{urlencode({'name': name})}")


def region(page, name):
    return page.get_by_role("region", name=name)


def names(page):
    return page.locator("a.row .name")


def headline(page):
    return page.get_by_role("heading", level=1)


def edits(*loops):
    return [{"type": "edit", "loop": loop, "path": "a.py"} for loop in loops]
