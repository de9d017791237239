from .core.ensemble import EnsembleMethod as EnsembleMethod
from .core.losses import entropy as entropy
from .core.method import Method as Method
from .core.model_method import ModelMethod as ModelMethod
from .core.model_method import NormTuning as NormTuning
from .core.norm import norm_parameters as norm_parameters
from .core.norm import use_batch_statistics as use_batch_statistics
from .core.optim import Optim as Optim
from .data.dataset import Dataset as Dataset
from .data.images import ArrayImages as ArrayImages
from .declarations import Option as Option
from .declarations import register as register
from .errors import UserError as UserError
from .library.building import adapt as adapt
from .library.building import zero_shot as zero_shot
from .library.distil import distil as distil
from .library.testing import check_method as check_method
from .methods.clesp import CLESP as CLESP
from .methods.clesp_plus import CLESPPlus as CLESPPlus
from .methods.tent import Tent as Tent
from .migrate.pickles import load as load
from .models.member import Member as Member

__version__: str
from .declarations import option as option
