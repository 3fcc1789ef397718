"""What the GPU targets share: providers of many lanes, and the way to run a plan on a device."""
