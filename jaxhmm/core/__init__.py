"""What every model is made of: parameters, priors, examples and the model protocol."""
