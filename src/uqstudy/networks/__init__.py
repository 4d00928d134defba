"""The built-in networks and layers, and the `Stack` that runs many networks as one."""
