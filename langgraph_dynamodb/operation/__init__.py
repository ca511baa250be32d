"""What every operation works with: its context, the cache, and the loop that repeats it."""
