"""Every change to a model, and the search for the nodes that a change harms.

Commands start from `variants`, `free_batch` or `exporting`, which ask for a change and check it.
The changes themselves run in the process of `child`, from one file to another: `rewrites`,
`batch_rewrite` and `switchable`. `torch_export` runs under the Python that has PyTorch.
"""
