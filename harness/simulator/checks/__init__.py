"""The rules that must hold in every simulation."""
