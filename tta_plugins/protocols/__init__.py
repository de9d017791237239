"""Protocols: online streams as plain data, the papers' offline protocol, and scoring. Labels stay here."""
