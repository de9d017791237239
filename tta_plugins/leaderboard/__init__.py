"""Submissions: packing runs, and checking all that can be derived of them. Nothing here imports torch."""
