"""The processes of a simulation: the shipped matcher and pilots, and the clients that use them."""
