"""A data set that spawned workers can import."""

import torch

from mmpretrain_mambacnn.ops import selective_scan


class ScanningDataset(torch.utils.data.Dataset):
    def __len__(self):
        return 1

    def __getitem__(self, index):
        u, weights = torch.linspace(0, 1, 4 * 50 * 32).view(4, 50, 32), torch.ones(4, 50, 16)
        before = torch.get_num_threads()
        torch.set_num_threads(2)
        y = selective_scan(u, u, -torch.ones(32, 16), weights, weights)
        torch.set_num_threads(before)
        return y
