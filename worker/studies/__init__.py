"""From a spec to the core: opening its data, building its models, and checking both beforehand."""
