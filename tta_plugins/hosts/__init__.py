"""Adapters that run our methods inside other frameworks."""
