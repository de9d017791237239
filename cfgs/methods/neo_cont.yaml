# NEO for streams that change.
_BASE_: neo.yaml
DESC: neo_cont
NEO:
  RATE: 0.1
