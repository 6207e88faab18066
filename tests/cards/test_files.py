import threading

import pytest

from loopwarden.cards.files import CardBusy, read_card


def test_looking_at_a_card_neither_keeps_it_from_starting_nor_passes_for_a_run(desk):
    desk.write("convergence", exit={"check": "true"}, approve=False)
    file, over = read_card(desk.path), threading.Event()

    def look():
        while not over.is_set():
            file.is_running()

    looker = threading.Thread(target=look)
    looker.start()
    try:
        for _ in range(300):
            assert not file.is_running()
            with file.locked():
                assert file.is_running()
    finally:
        over.set()
        looker.join()


def test_a_card_that_runs_cannot_be_started_again(desk):
    desk.write("convergence", exit={"check": "true"}, approve=False)
    file = read_card(desk.path)
    with file.locked(), pytest.raises(CardBusy, match="is running"), file.locked():
        pass
