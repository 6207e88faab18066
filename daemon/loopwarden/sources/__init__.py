"""The sources of events on this machine: watched folders and schedules."""
