_base_ = "resnet50_tomato.py"

# torchvision's weights fine-tune sooner than timm's, but need a tenth of the paper's rates.
model = dict(backbone=dict(model_name="resnet50.tv_in1k"))
optim_wrapper = dict(optimizer=dict(lr=3e-5))
