import sys

from ioc_models.cli import main

sys.exit(main())
