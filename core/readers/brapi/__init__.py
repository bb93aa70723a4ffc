"""Replies of BrAPI v2 servers, handed on as they came: phenotypes, a pedigree or genotypes."""
