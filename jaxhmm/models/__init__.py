"""Models of one example: chains and an emission put together."""
