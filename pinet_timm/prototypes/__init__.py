"""Finding prototypes, tying them to real patches, and dropping them."""
