"""The literature's figures, and ours beside them."""
