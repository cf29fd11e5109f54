"""Pure steps of training, which JAX can trace. They know no particular model."""
