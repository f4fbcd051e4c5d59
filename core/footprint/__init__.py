"""A job's footprint: the programs, files and variables that it used, as far as its command shows them.

A worker takes it around each attempt (`taking`), and a resume compares that `record` with the present.
"""
