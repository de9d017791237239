"""The constants of CLESP+. One set serves all data."""

# Conditions
APART = 3.3  # the distance between the mean signatures of two conditions
WINDOW = 512  # the latest images, which are grouped into conditions
MOST_CONDITIONS = 16

# Candidates
LEAST_BATCH = 32  # images: the fewest for statistics, for a step, and for anything that is saved
ALPHA, LEARNED_ALPHA = 0.35, 0.7  # the condition's part in BatchNorm's statistics, before and after learning
EARLY = 1 / 3  # of a member's depth: a corruption shows there, and the mix of classes hardly does

# Selection
SPAN = 192  # images over which a candidate is scored
PROBE_EVERY = 12  # after a condition's first `SPAN` images, every candidate answers one image in so many
LEAST_LOG_WEIGHT = -1.5  # of a candidate that answers, where the best has 0
UNEVEN = 0.055  # a class concentration
NEIGHBOURS = 8  # on each side of an image, whose answers are its prior in a label-correlated stream

# Learning
STEPS_TO_LEARN = 50  # over which alpha grows

# The mixture
COMPONENTS = 32  # principal components of the features
MIXTURE_WEIGHT = 0.7  # of its log density, beside the members' log probabilities
