"""Bridges to scikit-learn and hmmlearn, each of which needs its extra installed."""
