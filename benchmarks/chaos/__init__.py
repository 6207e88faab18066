"""Sends events while things break, then checks that nothing was lost, doubled or judged differently."""
