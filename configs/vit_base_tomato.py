_base_ = [
    "_base_/models/vit_base.py",
    "_base_/datasets/plantvillage_tomato5.py",
    "_base_/schedules/three_phases.py",
    "_base_/default_runtime.py",
]

# A tenth of the paper's rates: the order at which Lion usually fine-tunes a ViT.
optim_wrapper = dict(optimizer=dict(lr=3e-5))
