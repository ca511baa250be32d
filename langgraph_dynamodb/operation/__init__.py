"""What every operation works with: its context, its run, the cache, and its retry loop."""
