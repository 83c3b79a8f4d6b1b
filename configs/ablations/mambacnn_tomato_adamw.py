# One phase, with AdamW and cross-entropy.
_base_ = "mambacnn_tomato_unscaled_gate.py"

model = dict(head=dict(loss=dict(type="CrossEntropyLoss")), train_cfg=dict(_delete_=True))
optim_wrapper = dict(optimizer=dict(type="AdamW", lr=1e-3))
train_phases = [dict(name="joint", final_lr_factor=0.01, curve="cosine")]
