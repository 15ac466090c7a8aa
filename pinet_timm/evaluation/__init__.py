"""Accuracy, and how well explanations hold."""
