"""The `qc` job: do these datasets belong together, and are the samples who they are said to be?"""
