"""The `gwas` job: which markers are associated with each trait."""
