"""What commands share and that needs no session."""
