_BASE_: base.yaml
MODEL:
  ADAPTATION: source
