"""Reading shared libraries."""
