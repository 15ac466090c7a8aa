"""Publishing to the Hugging Face Hub, and ONNX."""
