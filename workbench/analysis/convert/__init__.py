"""Model converters. They run in a child process."""
