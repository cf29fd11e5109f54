"""The host shell: it reads data, plans chunks and runs the pure functions on them."""
