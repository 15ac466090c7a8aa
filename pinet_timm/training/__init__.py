"""Recipes, losses, the one loop and its checkpoints."""
