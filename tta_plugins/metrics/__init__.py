"""Errors, scores and label-free metrics, computed from plain arrays. Nothing here imports torch."""
