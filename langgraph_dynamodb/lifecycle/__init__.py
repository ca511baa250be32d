"""What happens to a whole thread: deleting, pruning, rolling back, rewriting and copying."""
