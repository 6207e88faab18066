"""What ``loopwarden demo`` plays."""
