"""A run folder: its weights, record, patches and card."""
