"""What an event means for its loop. No I/O."""
