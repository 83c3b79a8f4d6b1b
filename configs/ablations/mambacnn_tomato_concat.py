# Plain concatenation in place of the dynamic weights.
_base_ = "mambacnn_tomato_unscaled_gate.py"

model = dict(neck=dict(mode="concat"))
