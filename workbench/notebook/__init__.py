"""What exists only in a notebook: the `%%isolated` magic and the widget panels."""
