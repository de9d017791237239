"""One module per command, each with a `main` that takes the parsed arguments."""
