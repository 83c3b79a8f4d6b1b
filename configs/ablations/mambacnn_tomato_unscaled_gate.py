# Eq. 8-10 with nothing added: the gate saturates, and the CNN gets all the weight.
_base_ = "../mambacnn_tomato.py"

model = dict(neck=dict(scale_gate=False, branch_drop_rates=(0.0, 0.0)))
