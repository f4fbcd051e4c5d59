#!/bin/bash
# Stands in for a simulation. Its result depends only on its seed: ./simulate.sh 7
set -eu
echo "seed $1: $(($1 * 7919 % 101)) survivors"
