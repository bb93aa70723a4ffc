def uploaded(bench, panel, records):
    genotypes = bench.upload("genotypes", panel.table(), panel.map())
    return {"genotypes": genotypes, "phenotypes": bench.upload("phenotypes", records)}
