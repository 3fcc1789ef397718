"""Language models: what turns a compiled checkpoint into text, embeddings and speech."""
