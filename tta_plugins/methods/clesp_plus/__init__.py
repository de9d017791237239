"""CLESP+: candidates weighed by how decided their answers are, and members that learn from the result."""

from tta_plugins.methods.clesp_plus.method import CLESPPlus

__all__ = ["CLESPPlus"]
