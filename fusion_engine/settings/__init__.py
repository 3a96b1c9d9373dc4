"""The schema of a pipeline and of the estimators' parameters, with every default."""
