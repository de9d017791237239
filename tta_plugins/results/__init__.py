"""Records, and what is made from them. Nothing here imports torch, so it runs without data or models."""
