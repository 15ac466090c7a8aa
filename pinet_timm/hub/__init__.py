"""Model folders, cards, the Hub and ONNX."""
