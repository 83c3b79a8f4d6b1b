"""The same as `mambacnn test`."""

import sys

if __name__ == "__main__":
    sys.argv[:1] = ["mambacnn", "test"]  # Before the import, which reads the program name.
    from mmpretrain_mambacnn.cli import main

    sys.exit(main())
