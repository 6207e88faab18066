"""Where events come from: files, webhooks, schedules."""
