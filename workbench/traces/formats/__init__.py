"""One reader for each kind of recording. All of them give the same event table."""
