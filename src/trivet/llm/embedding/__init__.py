"""Embeddings of texts, and scores of pairs of them, from encoders in safetensors or ONNX."""
