"""One description of a pipeline, run under each strategy for moving its tensors."""
