"""The solvers: frozen, hashable options to pass as `solver=`."""

from swdjax.solvers.base import Solver
from swdjax.solvers.baselines import PlugIn, WganGp
from swdjax.solvers.cascade import Cascade
from swdjax.solvers.cdf import Cdf
from swdjax.solvers.critic import Critic
from swdjax.solvers.flow import Flow
from swdjax.solvers.kernel_critic import KernelCritic
from swdjax.solvers.max_min import MaxMin
from swdjax.solvers.sinkhorn import Sinkhorn
from swdjax.solvers.sketch import Sketch
from swdjax.solvers.span import Span

__all__ = [
    "Cascade",
    "Cdf",
    "Critic",
    "Flow",
    "KernelCritic",
    "MaxMin",
    "PlugIn",
    "Sinkhorn",
    "Sketch",
    "Solver",
    "Span",
    "WganGp",
]
