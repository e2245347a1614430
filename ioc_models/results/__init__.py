"""What is read off a verified estimate: predictions, shares and terms."""
