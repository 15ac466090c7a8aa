"""R3: ratings, the reward model, and the repair of prototypes."""
