custom_imports = dict(imports=["mmpretrain_mambacnn"])
default_scope = "mmpretrain"
runner_type = "MambaRunner"

runtime = dict(
    device="auto", precision="auto", backend="auto", threads=None, keep_freed_memory=True
)
randomness = dict(seed=0)
env_cfg = dict(
    cudnn_benchmark=False, mp_cfg=dict(opencv_num_threads=0), dist_cfg=dict(backend="nccl")
)

default_hooks = dict(
    runtime_info=dict(type="DeferredRuntimeInfoHook"),
    phase=dict(type="PhaseSchedulerHook"),  # It applies `train_phases`.
    finite_check=dict(type="FiniteCheckHook"),
    logger=dict(type="LoggerHook", interval=10),
    calibration=dict(type="CalibrationHook"),
    history=dict(type="HistoryHook"),
    train_accuracy=dict(type="TrainingAccuracyHook"),
    run_checkpoint=dict(type="RunCheckpointHook"),
    visualization=dict(type="VisualizationHook", enable=False),
)
visualizer = dict(type="UniversalVisualizer", vis_backends=[dict(type="LocalVisBackend")])
log_level = "INFO"
load_from = None
resume = False
