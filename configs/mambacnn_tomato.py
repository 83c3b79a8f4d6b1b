_base_ = [
    "_base_/models/mambacnn.py",
    "_base_/datasets/plantvillage_tomato5.py",
    "_base_/schedules/three_phases.py",
    "_base_/default_runtime.py",
]

# These keep both branches in use. docs/models.md explains them.
model = dict(neck=dict(scale_gate=True, branch_drop_rates=(0.3, 0.0)))
