"""A prediction and its evidence, as data."""
