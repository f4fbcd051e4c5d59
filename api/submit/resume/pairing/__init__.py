"""Which earlier job stands for which job of the work that is submitted now."""
