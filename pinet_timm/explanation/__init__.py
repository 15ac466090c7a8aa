"""Evidence as data, and the pages and figures that show it."""
