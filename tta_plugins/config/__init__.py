"""Configs: reading YAML as people write it, the keys and their defaults, and the peers' spellings."""
