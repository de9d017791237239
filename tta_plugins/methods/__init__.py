"""Adaptation methods, one per file. They see images only, and know nothing of configs or data sets."""
