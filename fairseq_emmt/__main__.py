import sys

from fairseq_emmt.cli.main import main

sys.exit(main())
