"""`ecgfed inspect`: what training would make of each recording, and a page that shows it."""
