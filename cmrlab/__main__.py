from cmrlab.cli import main

raise SystemExit(main())
