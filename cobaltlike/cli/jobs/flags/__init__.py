"""Those of the flags of qsub and qalter that take more than reading one value."""
