"""Every notebook on one model, as HTML."""
