"""What `ecgfed new-plugin` writes."""
