"""What every result shares: findings, display, figures and the saved format."""
