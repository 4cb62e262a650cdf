import sys

from openane.cli import main

sys.exit(main())
