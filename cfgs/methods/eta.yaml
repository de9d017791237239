# ETA: EATA without its Fisher penalty, so without source data.
_BASE_: eata.yaml
EATA:
  FISHER_ALPHA: 0
