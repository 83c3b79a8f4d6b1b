# Some training images get another image's features in one branch. docs/models.md explains this.
_base_ = "../mambacnn_tomato.py"

model = dict(neck=dict(branch_drop_rates=(0.2, 0.0), branch_swap_rates=(0.2, 0.12)))
