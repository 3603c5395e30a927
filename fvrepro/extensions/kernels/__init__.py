"""Compiled loops of the feature maps. They check no bounds."""
