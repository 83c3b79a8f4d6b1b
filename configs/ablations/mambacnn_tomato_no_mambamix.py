# No MambaMix.
_base_ = "mambacnn_tomato_unscaled_gate.py"

model = dict(train_cfg=dict(_delete_=True))
