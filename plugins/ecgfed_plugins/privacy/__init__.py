"""Privacy settings: how a site's steps are clipped, noised and accounted."""
