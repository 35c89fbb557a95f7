"""Plain `torch.nn` and scikit-learn models, one to a module, so that editing one makes no other model's runs stale.

`docs/architecture.md` lists the arguments, inputs and outputs that each task requires of a model.
"""
