"""Every HTML page and figure, and the rating server."""
