"""Every hand-written gradient in uqstudy: those of dense networks and the two default losses.

For a small network, autograd's bookkeeping costs more than the arithmetic, and these rules save
it. Tests compare each rule with autograd. A network with any other layer trains by autograd, so a
new layer or output needs no rule here, and none should be added.
"""
