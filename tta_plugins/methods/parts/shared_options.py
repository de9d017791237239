"""The config keys that several methods read, as in Marsden and Döbler's framework."""

from tta_plugins.options import Option

BATCH_SHARE = Option("BN.ALPHA", low=0, high=1)
ENTROPY_MARGIN = Option("EATA.MARGIN_E0", above=0)
VIEWS = Option("TEST.N_AUGMENTATIONS", low=1)
TEACHER_MOMENTUM = Option("M_TEACHER.MOMENTUM", low=0, high=1)
CONTRAST_TEMPERATURE = Option("CONTRAST.TEMPERATURE", above=0)
PROJECTION_SIZE = Option("CONTRAST.PROJECTION_DIM", low=0)
FREEZE_TOP_LAYERS = Option("SAR.FREEZE_TOP_LAYERS")
