"""Finding interpreters and builds, fetching, and the client of the worker."""
