from benchmarks.state_size import largest_state


def test_a_loops_state_stays_under_64_kb():
    assert 20_000 < largest_state(1200) < 64_000
