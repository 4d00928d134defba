"""Each row's negative log-likelihood (NLL), and its gradient by the network's output."""

import torch
from torch import Tensor

from uqstudy.outputs.categorical import Categorical
from uqstudy.outputs.gaussian import LOG_ROOT_TWO_PI
from uqstudy.outputs.mixture import Mixture, initial_offsets
from uqstudy.outputs.output import Output, positive


def nll_and_grad(output: Output, params: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Takes `params` (members, width, rows) and `y` (members, 1, rows).

    The NLL is shaped like `y`, and the gradient like `params`. An output without a rule of its
    own uses autograd for this last step only.
    """
    if type(output) is Categorical:
        return _categorical(params, y)
    if type(output) is Mixture:
        return _gaussian_mixture(params, y)
    with torch.enable_grad():
        params = params.detach().requires_grad_()
        nll = -output.distribution(params.mT).log_prob(y.mT).mT
    return nll.detach(), torch.autograd.grad(nll, params, torch.ones_like(nll))[0]


def _categorical(logits: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """The gradient is the softmax minus the one-hot target."""
    log_probs = logits.log_softmax(1)
    nll = log_probs.gather(1, y).neg_()
    return nll, log_probs.exp_().scatter_(1, y, nll.neg().expm1_())


def _gaussian_mixture(params: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Each component's gradient is a lone Gaussian's, times its responsibility (Bishop 1994)."""
    logits, means, raw_scales = params.chunk(3, 1)
    log_weights, scales = logits.log_softmax(1), positive(raw_scales)
    z = (means - y).add_(initial_offsets(means.shape[1], means)).div_(scales)
    log_joint = (log_weights - scales.log()).addcmul_(z, z, value=-0.5)
    log_responsibilities = log_joint.log_softmax(1)
    nll = log_responsibilities.amax(1, True).sub_(log_joint.amax(1, True)).add_(LOG_ROOT_TWO_PI)
    responsibilities = log_responsibilities.exp_()
    grad_logits = log_weights.exp_().sub_(responsibilities)
    grad_means = responsibilities.div_(scales) * z
    grad_scales = responsibilities.addcmul_(grad_means, z, value=-1).mul_(raw_scales.sigmoid())
    return nll, torch.cat([grad_logits, grad_means, grad_scales], 1)
