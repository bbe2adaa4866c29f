"""What runs inside a user's own program: the recorder of `watch`, and the settings of `run`."""
