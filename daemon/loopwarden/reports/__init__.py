"""Reports on stuck loops, for a person or another model, and the help that follows from them."""
