"""Tables and plots, from records alone. Nothing here imports torch, so it runs without data or models."""
