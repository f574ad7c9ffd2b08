"""``python -m sb3_novelty`` is the ``sb3-novelty`` command."""

from sb3_novelty.study.cli import main

raise SystemExit(main())
