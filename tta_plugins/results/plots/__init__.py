"""A report's plots. Importing any of these loads matplotlib, which is slow."""
