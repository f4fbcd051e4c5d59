"""One command over many values: an array's indices, lines, a table's rows, parameters, or their product."""
