"""Why a provider has no kernel for a node.

There is a module for each kind of evidence: the provider's `registry`, `trials` of the node alone,
and nothing but the `error` and its words.
"""
