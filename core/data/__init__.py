"""The four kinds of dataset, as they are stored and as analyses see them."""
