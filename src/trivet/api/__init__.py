"""Loading and running models. The compiler is imported only when there is code to make."""
