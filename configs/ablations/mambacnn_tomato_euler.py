# mamba-ssm's Euler step in place of the exact hold.
_base_ = "mambacnn_tomato_unscaled_gate.py"

model = dict(backbone=dict(mamba=dict(discretization="euler")))
