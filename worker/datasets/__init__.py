"""How each kind of dataset is made: read or combined, stored, and summarised."""
