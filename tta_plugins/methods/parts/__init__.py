"""The pieces that methods share."""
