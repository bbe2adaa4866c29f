"""From a failure to its cause.

The engine calls `causes.cause_of`. `explain` has only a text, and calls `logs.recognition`.
"""
