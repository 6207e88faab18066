"""Runs a bounded loop: contracts, cards, work lists, lanes."""
