#!/bin/bash
# Prints the share of G and C in a FASTA file: ./gc.sh reads/liver.fa
set -eu
bases=$(sed '/^>/d' "$1" | tr -d '\n')
if [[ -z $bases ]]; then
    echo "gc.sh: $1 holds no sequence" >&2
    exit 1
fi
gc=${bases//[^GC]/}
echo "$1: $((100 * ${#gc} / ${#bases}))% GC"
