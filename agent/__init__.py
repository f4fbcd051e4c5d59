"""The pilot: its JobAgent loop, its node's resources and its end."""
