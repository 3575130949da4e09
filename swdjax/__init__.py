"""The Gaussian-smoothed Wasserstein distance in JAX."""

from swdjax import models, plot, solvers
from swdjax.distances import Solution, batched_distance, choose_solver, distance, solve
from swdjax.estimation.fit import Fit, fit
from swdjax.estimation.loss import State, init_state, loss
from swdjax.estimation.refits import BootstrapFit, bootstrap_fit
from swdjax.estimation.stored import FitState
from swdjax.inference.bootstrap import Bootstrap, bootstrap
from swdjax.inference.hypotheses import TestResult, goodness_of_fit, two_sample_test
from swdjax.inference.intervals import Interval, concentration_bound, confidence_interval
from swdjax.measure import Measure, smooth
from swdjax.preprocessing import Standardizer, choose_sigma, standardize

__all__ = [
    "Bootstrap",
    "BootstrapFit",
    "Fit",
    "FitState",
    "Interval",
    "Measure",
    "Solution",
    "Standardizer",
    "State",
    "TestResult",
    "batched_distance",
    "bootstrap",
    "bootstrap_fit",
    "choose_sigma",
    "choose_solver",
    "concentration_bound",
    "confidence_interval",
    "distance",
    "fit",
    "goodness_of_fit",
    "init_state",
    "loss",
    "models",
    "plot",
    "smooth",
    "solve",
    "solvers",
    "standardize",
    "two_sample_test",
]
