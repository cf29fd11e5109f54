"""Markov chains, and inference on arrays of log-likelihoods.

People who bring their own log-likelihoods call a chain's methods: `log_likelihood`, `smooth`,
`filter`, `viterbi`, `sample_posterior` and `pairwise`.
"""
