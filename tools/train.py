"""The same as `mambacnn train`."""

import sys

if __name__ == "__main__":
    sys.argv[:1] = ["mambacnn", "train"]  # Before the import, which reads the program name.
    from mmpretrain_mambacnn.cli import main

    sys.exit(main())
