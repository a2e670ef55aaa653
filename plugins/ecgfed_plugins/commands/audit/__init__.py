"""`ecgfed audit`: whether a model gives away what it trained on."""
