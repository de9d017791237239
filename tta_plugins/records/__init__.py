"""What a finished run leaves. Nothing here imports torch."""
