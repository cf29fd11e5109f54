"""Emission families. Each holds the parameters of all K states and knows nothing of time."""
