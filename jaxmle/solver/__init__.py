"""The optimizer, the one loop, and the verdict on its end point."""
