"""The public view of a compiled program: plain records, and the code that fills them."""
