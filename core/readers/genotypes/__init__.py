"""Genotypes in every format. Each reader hands `Calls` to one writer, by way of one of two decoders."""
