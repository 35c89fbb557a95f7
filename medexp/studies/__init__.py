"""Studies: plan the runs of a study file, and compute tables and a report from the finished runs."""
