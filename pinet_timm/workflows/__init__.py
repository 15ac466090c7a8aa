"""The public functions. Each opens a model and data, calls the layers below, and writes the result."""
