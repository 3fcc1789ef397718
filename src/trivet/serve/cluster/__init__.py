"""Language models on several machines. Only `actors` knows of Ray."""
