"""What is known about each provider, and fetching plugins and runtimes."""
