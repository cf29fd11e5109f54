"""Starting points for training, made from data on the host."""
