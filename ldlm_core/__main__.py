"""Run the `ldlm` command as `python -m ldlm_core`."""

import sys

from ldlm_core.study.cli import main

if __name__ == "__main__":
    sys.exit(main())
