_base_ = "three_phases.py"

optim_wrapper = dict(optimizer=dict(type="AdamW", lr=8e-4, weight_decay=0.05, fused=True))

train_phases = [
    dict(
        name="warm-up",
        share=1,
        lr_factor=1 / 8,
        final_lr_factor=1,
        layer_decay=0.87,
        freeze_mamba=True,
    ),
    dict(name="joint", share=5, final_lr_factor=1 / 160, curve="cosine", layer_decay=0.87),
]
train_cfg = dict(max_epochs=6)
