"""Several traits in one mixed model: V = Σg ⊗ K + Σe ⊗ I, over the cells that were observed."""
