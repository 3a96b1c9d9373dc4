"""The network, its training, and what is fitted after it: gate, weights, filter and calibration."""
