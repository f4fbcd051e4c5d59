"""What a node has to offer: CPUs, GPUs, memory and time, and which attempt holds what."""
