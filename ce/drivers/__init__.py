"""The ways to start a payload: as a process, in a container, or as a pod."""
