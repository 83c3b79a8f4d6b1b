# The fusion of the paper's Algorithm 1, which differs from its Eq. 8-10.
_base_ = "mambacnn_tomato_unscaled_gate.py"

model = dict(neck=dict(mode="algorithm1"))
