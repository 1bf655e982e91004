"""Times each op, layer, gradient, loader and command beside its peers, on shapes from a seed."""
