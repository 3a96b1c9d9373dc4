"""The default encoder of series: one file for each family of features."""
