"""Run the grid command as `python -m ldlm_core.study.grid`."""

import sys

from ldlm_core.study.grid.command import main

sys.exit(main())
