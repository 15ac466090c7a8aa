"""The networks, and their place in timm's registry."""
