"""Run identity, the run folder and its MLflow mirror. Never imports torch."""
