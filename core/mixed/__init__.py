"""The one mixed-model engine: y = Xβ + Zg + ... + e, its variances by REML or ML, and its solution."""
