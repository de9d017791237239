"""CLESP and a benchmark for test-time adaptation. The names in `__all__` are the public interface."""

import lazy_loader

__version__ = "0.3.0"
# The names are in __init__.pyi. They are imported on first use, so that `--help` and `report` never load torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
