"""Arrays and images in and out."""
