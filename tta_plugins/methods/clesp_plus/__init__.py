"""CLESP+, with one file for each of its parts. docs/explanation/clesp_plus.md gives the algorithm."""

from tta_plugins.methods.clesp_plus.method import CLESPPlus

__all__ = ["CLESPPlus"]
