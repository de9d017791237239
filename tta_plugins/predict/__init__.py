"""The command `predict`: one model, adapted to a folder or a video, and its answers as files."""
