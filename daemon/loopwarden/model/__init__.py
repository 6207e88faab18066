"""The records that cross module borders. No I/O."""
