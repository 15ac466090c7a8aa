"""Photos and their labels: finding, decoding, splitting and augmenting them."""
