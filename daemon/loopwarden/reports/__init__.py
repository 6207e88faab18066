"""What a person or another model is handed when a loop stops."""
