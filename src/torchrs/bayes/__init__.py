"""Gaussian, mixture and Bayesian-network classifiers."""
