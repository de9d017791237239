"""Members: networks that take images in [0, 1], with their weights checked."""
