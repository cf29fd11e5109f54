"""All that is shaped by XLA or a device. It works on arrays, and knows of no model."""
