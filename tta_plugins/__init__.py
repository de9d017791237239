"""CLESP and a benchmark for test-time adaptation. The names in `__all__` are the public interface."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tta_plugins.data.dataset import Dataset
    from tta_plugins.data.images import ArrayImages
    from tta_plugins.errors import UserError
    from tta_plugins.library.building import adapt
    from tta_plugins.library.distilling import distil
    from tta_plugins.library.zero_shot import zero_shot
    from tta_plugins.methods.base import EnsembleMethod, Method, ModelMethod
    from tta_plugins.methods.clesp import CLESP
    from tta_plugins.methods.clesp_plus import CLESPPlus
    from tta_plugins.methods.parts.losses import entropy
    from tta_plugins.methods.parts.norm_layers import norm_parameters, use_batch_statistics
    from tta_plugins.methods.parts.norm_tuning import NormTuning
    from tta_plugins.methods.parts.optimizer import Optim
    from tta_plugins.methods.tent import Tent
    from tta_plugins.models.member import Member
    from tta_plugins.options import Option
    from tta_plugins.testing import check_method

__version__ = "0.1.0"
__all__ = [
    "ArrayImages",
    "CLESP",
    "CLESPPlus",
    "Dataset",
    "EnsembleMethod",
    "Member",
    "Method",
    "ModelMethod",
    "NormTuning",
    "Optim",
    "Option",
    "Tent",
    "UserError",
    "adapt",
    "check_method",
    "distil",
    "entropy",
    "norm_parameters",
    "use_batch_statistics",
    "zero_shot",
]

# Imported on first use, so that `--help` and `report` never load torch.
_HOMES = {
    "ArrayImages": "data.images",
    "CLESP": "methods.clesp",
    "CLESPPlus": "methods.clesp_plus",
    "Dataset": "data.dataset",
    "EnsembleMethod": "methods.base",
    "Member": "models.member",
    "Method": "methods.base",
    "ModelMethod": "methods.base",
    "NormTuning": "methods.parts.norm_tuning",
    "Optim": "methods.parts.optimizer",
    "Option": "options",
    "Tent": "methods.tent",
    "UserError": "errors",
    "adapt": "library.building",
    "check_method": "testing",
    "distil": "library.distilling",
    "entropy": "methods.parts.losses",
    "norm_parameters": "methods.parts.norm_layers",
    "use_batch_statistics": "methods.parts.norm_layers",
    "zero_shot": "library.zero_shot",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tta_plugins' has no attribute '{name}'")
    return getattr(import_module(f"tta_plugins.{_HOMES[name]}"), name)
