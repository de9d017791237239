"""Tasks: all that differs between classifying an image and segmenting it. `task.py` says what a task is."""
