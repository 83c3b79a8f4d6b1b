"""Dataset manifests: sources, labels, duplicates and splits. No OpenMMLab imports."""
