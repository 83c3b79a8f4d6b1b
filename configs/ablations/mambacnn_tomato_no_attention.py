# No spatial-channel attention.
_base_ = "mambacnn_tomato_unscaled_gate.py"

model = dict(neck=dict(attention=False))
