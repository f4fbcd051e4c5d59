"""Job options, from flags, workflow keys and Python keywords."""
