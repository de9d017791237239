"""Data sets. Each serves domains of labelled byte images; none knows about methods or protocols."""
