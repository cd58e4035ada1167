"""`python -m tarry`: the `tarry` command."""

import sys

from tarry_command import main

sys.exit(main())
