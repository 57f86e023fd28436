import sys

from ldlm_core.study.grid.command import main

sys.exit(main())
