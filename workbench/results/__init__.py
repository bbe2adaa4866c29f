"""What every result shares: findings, display, plots and the saved format."""
