"""What every experiment shares: workers, the reference, rounds and statistics."""
