from pccore.cli import main

raise SystemExit(main())
